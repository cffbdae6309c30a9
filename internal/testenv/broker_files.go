package testenv

// Folder is where the server keeps its files. They may be copied or replaced between Kill and Start.
func (b *Broker) Folder() string { return b.server.dir }
