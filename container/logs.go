package container

import (
	"github.com/warden/warden/internal/job/logstore"
	"github.com/warden/warden/proto"
)

// DoLogs sends what a log holds, and if asked what comes after.
func (h hooks) DoLogs(req *proto.LogsRequest, res *proto.LogsResponse) error {
	log, err := h.c.machine.Jobs().OpenLog(req.GetJobId())
	if err != nil {
		return err
	}
	defer log.Close()
	log.Since(req.GetSince())
	if req.Position != nil {
		log.Resume(req.GetPosition())
	} else if req.Tail != nil {
		if err := log.Tail(req.GetTail()); err != nil {
			return err
		}
	}
	// A client that loses its connection before any output can then resume too.
	if err := h.peer.Send(&proto.LogsResponse{Position: new(log.Position())}); err != nil {
		return err
	}
	exit, err := log.Emit(h.peer.Wait(), req.GetFollow(), func(records []logstore.Record, missed bool) error {
		return h.peer.Send(&proto.LogsResponse{Chunks: chunksToWire(records), Position: new(log.Position()), Missed: &missed})
	})
	if res.End, res.Position = new(true), new(log.Position()); exit != nil {
		res.Exit = exit.ToWire(h.peer.Features())
	}
	return err
}

func chunksToWire(records []logstore.Record) []*proto.LogsResponse_Chunk {
	chunks := make([]*proto.LogsResponse_Chunk, len(records))
	for i := range records {
		r := &records[i]
		chunks[i] = &proto.LogsResponse_Chunk{Data: r.Data, Stderr: &r.Stderr, Time: &r.Time, Continues: &r.Continues}
	}
	return chunks
}
