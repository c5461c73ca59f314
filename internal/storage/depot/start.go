package depot

// A Mount is a bind mount that every boot of a container attaches.
type Mount struct {
	// Source is absolute and holds no symbolic link.
	Source   Text `json:"source"`
	Target   Text `json:"target"`
	ReadOnly bool `json:"read_only,omitzero"`
	// Own shows the source's owner as the container's user.
	Own bool `json:"own,omitzero"`
}

// A Baseline is what the kernel's counters read when a container was last
// started. Only what comes on top of it can stop the container again.
type Baseline struct {
	OOMKills uint64 `json:"oom_kills,omitzero"`
	// Inodes is 0 unless the disk was past its inode limit.
	Inodes uint64 `json:"inodes,omitzero"`
}
