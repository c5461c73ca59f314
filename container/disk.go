package container

import (
	"cmp"
	"math"

	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/proto"
)

const blockSize = 1024

// AroundLimitDisk keeps other changes out.
func (h hooks) AroundLimitDisk(_ *proto.LimitDiskRequest, _ *proto.LimitDiskResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoLimitDisk sets the limits that the request names and reads all of them.
func (h hooks) DoLimitDisk(req *proto.LimitDiskRequest, res *proto.LimitDiskResponse) error {
	if h.c.machine.Allocation().Disk == disk.None {
		return nil
	}
	old := h.c.snapshot().Limits.Disk
	l := disk.Limits{
		BytesSoft:  byteLimit(req.BlockSoft, req.ByteSoft, old.BytesSoft),
		BytesHard:  byteLimit(cmp.Or(req.BlockHard, req.Block, req.BlockLimit), cmp.Or(req.ByteHard, req.Byte, req.ByteLimit), old.BytesHard),
		InodesSoft: *cmp.Or(req.InodeSoft, &old.InodesSoft),
		InodesHard: *cmp.Or(req.InodeHard, req.Inode, req.InodeLimit, &old.InodesHard),
	}
	if l != old {
		if err := h.c.change(func(s *depot.Settings) { s.Limits.Disk = l }); err != nil {
			return err
		}
	}
	blocks := new(l.BytesHard / blockSize)
	res.BlockLimit, res.Block, res.BlockHard, res.BlockSoft = blocks, blocks, blocks, new(l.BytesSoft/blockSize)
	res.InodeLimit, res.Inode, res.InodeHard, res.InodeSoft = &l.InodesHard, &l.InodesHard, &l.InodesHard, &l.InodesSoft
	res.ByteLimit, res.Byte, res.ByteHard, res.ByteSoft = &l.BytesHard, &l.BytesHard, &l.BytesHard, &l.BytesSoft
	return nil
}

func byteLimit(blocks, bytes *uint64, otherwise uint64) uint64 {
	switch {
	case blocks != nil:
		return min(*blocks, math.MaxInt64/blockSize) * blockSize
	case bytes != nil:
		return wholeBlocks(*bytes)
	}
	return otherwise
}

// wholeBlocks rounds up, so that no limit turns into 0, which is unlimited.
func wholeBlocks(bytes uint64) uint64 {
	return (min(bytes, math.MaxInt64-blockSize) + blockSize - 1) / blockSize * blockSize
}

// announceWrites tells a container's disk of the requests that write to it, so
// that a full depot fails the write itself and not a later write-back.
func announceWrites(table *dispatch.Table[hooks]) (err error) {
	for _, request := range []string{"run", "spawn", "exec", "copy_in", "put_files"} {
		err = cmp.Or(err, table.Listen("before_"+request, func(h hooks, _, _ proto.Payload) { h.c.machine.ExpectWrites() }))
	}
	for _, request := range []string{"copy_in", "put_files"} {
		err = cmp.Or(err, table.Listen("after_"+request, func(h hooks, _, _ proto.Payload) { h.c.machine.CommitWrites() }))
	}
	return err
}
