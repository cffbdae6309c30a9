package session

import "context"

func (f *fileReads) rejected() (queries []string, read int64) { return nil, 0 }

func (f *fileReads) onlyFile() string { return "" }

func (f *fileReads) copyInput(context.Context) (*rowSource, error) { return nil, nil }
