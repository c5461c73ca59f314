package integration_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// mounting returns a request with a volume for each NAME:PATH[:ro].
func mounting(handle string, mounts ...string) *proto.CreateRequest {
	request := &proto.CreateRequest{Handle: &handle}
	for _, text := range mounts {
		parts := strings.Split(text, ":")
		mount := &proto.VolumeMount{Path: &parts[1], ReadOnly: new(len(parts) == 3)}
		if parts[0] != "" {
			mount.Name = &parts[0]
		}
		request.Volumes = append(request.Volumes, mount)
	}
	return request
}

// wantVolumes compares the server's list with NAME or NAME=HANDLE,HANDLE for each.
func wantVolumes(t *testing.T, h *harness.Host, want ...string) {
	t.Helper()
	var got []string
	for _, v := range must(h.Client().ListVolumes(h.Context()))(t) {
		got = append(got, strings.TrimSuffix(v.GetName()+"="+strings.Join(v.GetHandles(), ","), "="))
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("the volumes are %q, want %q", got, want)
	}
}

// This one runs in the guest too, for its project quotas and its older id-mapped mounts.
func TestVolumeKeepsItsSizeAndOwners(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	c := h.Client()
	request := &proto.CreateVolumeRequest{Name: new("small"), SizeBytes: new(uint64(4 << 20))}
	must(c.CreateVolume(h.Context(), request))(t)
	must(c.CreateVolume(h.Context(), request))(t)
	if _, err := c.CreateVolume(h.Context(), &proto.CreateVolumeRequest{Name: new("small"), SizeBytes: new(uint64(8 << 20))}); !errors.Is(err, client.ErrAlreadyExists) {
		t.Errorf("another size gave %v", err)
	}
	first := h.Create(mounting("first", "small:/data"))
	rootfsExpect(t, first.Run(`head -c 2097152 /dev/zero >/data/file; sync /data/file`), "")
	if v := must(c.ListVolumes(h.Context()))(t)[0]; v.GetSizeBytes() != 4<<20 || v.GetUsedBytes() < 2<<20 || v.GetUsedBytes() > 3<<20 {
		t.Errorf("with 2 MiB written the volume is %v", v)
	}
	h.Restart()
	second := h.Create(mounting("second", "small:/data"))
	rootfsExpect(t, second.Run(`stat -c '%U:%G %s' /data/file`), "vcap:vcap 2097152")
	isolationRefuses(t, second, `head -c 3145728 /dev/zero >/data/more`)
	rootfsExpect(t, second.Run(`head -c 5242880 /dev/zero >elsewhere`), "")
}
