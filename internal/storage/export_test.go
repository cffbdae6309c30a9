package storage

const (
	BlockSize = blockSize
	// ListPage is small, so that a few objects fill several pages.
	ListPage = 4
)

func init() { listPage = ListPage }
