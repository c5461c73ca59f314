package integration_test

import (
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// This one also runs in the guest, whose freezer, quotas and overlayfs differ.
func TestCommitAndCloneOfARenamedDirectory(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	c.Output("mkdir -p old/inner; echo kept >old/inner/file; touch gone")
	image := must(c.Client.Commit(h.Context(), &proto.CommitRequest{Handle: &c.Handle, Name: new("first")}))(t)

	child := h.Create(&proto.CreateRequest{Rootfs: image.Reference})
	child.Output("mv old new; mv new/inner moved; rm gone")
	clone := must(c.Client.Clone(h.Context(), &proto.CloneRequest{Handle: &child.Handle}))(t)
	got := must(c.Client.Run(h.Context(), &proto.RunRequest{Handle: clone.Handle, Script: new("find . -user vcap | sort; cat moved/file")}))(t)
	copyExpect(t, got.GetStdout(), ".\n./moved\n./moved/file\n./new\nkept\n")
}
