package container

import (
	"cmp"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// DoLaunch is a Create that also starts a main process before the container exists.
func (h hooks) DoLaunch(req *proto.LaunchRequest, res *proto.LaunchResponse) error {
	create := &proto.CreateRequest{Keep: new(!req.GetRemove()), OnOom: proto.CreateRequest_KILL.Enum()}
	protobuf.Merge(create, req.GetCreate())
	create.NeverReap = new(true)

	created := &proto.CreateResponse{}
	if err := h.create(create, req, created); err != nil {
		return err
	}
	res.Handle, res.Mappings, res.ContainerId = created.Handle, created.Mappings, new(h.c.exported.ID)
	res.JobId = &h.c.snapshot().Main.Job
	return nil
}

// planMain records the main process that a request and the container's image
// make together, and adds the image's ports to spec if they are wanted.
func (c *instance) planMain(req *proto.LaunchRequest, spec *createSpec) error {
	image := c.machine.Image()
	if err := image.CheckConfig(); err != nil {
		return err
	}
	main, err := resolveMain(req, image.Config)
	if err == nil && req.GetPublishAll() {
		spec.ports, err = withExposedPorts(spec.ports, image.ExposedPorts)
	}
	if err != nil {
		return err
	}
	return c.record.commit(func(s *depot.Snapshot) error { s.Main = main; return nil })
}

// launchMain starts the main process of a container that is being created, if it has one.
func (c *instance) launchMain() (edit, error) {
	main := c.snapshot().Main
	if main == nil {
		return noEdit, nil
	}
	if string(main.Dir) != cmp.Or(c.machine.Image().WorkingDir, "/") {
		if err := c.machine.MakeWorkingDir(string(main.Dir)); err != nil {
			return nil, err
		}
	}
	return c.startMain(main.Attach)
}
