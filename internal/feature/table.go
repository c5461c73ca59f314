// Package feature declares Warden's features and how peers agree on them.
package feature

import (
	"github.com/warden/warden/compat"
	"github.com/warden/warden/proto"
)

// Ids are never reused or renumbered: depots, containers and fleets store them.
const (
	Base            compat.ID = 1
	Processes       compat.ID = 2
	Images          compat.ID = 3
	UDPPorts        compat.ID = 4
	PortMappings    compat.ID = 5
	PidsLimit       compat.ID = 6
	CPUCap          compat.ID = 7
	AtomicCreate    compat.ID = 8
	Pause           compat.ID = 9
	Labels          compat.ID = 10
	GraceTime       compat.ID = 11
	BulkInfo        compat.ID = 12
	Capacity        compat.ID = 13
	FileStreams     compat.ID = 14
	Events          compat.ID = 15
	Metrics         compat.ID = 16
	FileOwners      compat.ID = 17
	JobDetails      compat.ID = 19
	ErrorCodes      compat.ID = 21
	ContainerIDs    compat.ID = 22
	GraceTimeLabels compat.ID = 23
	Launch          compat.ID = 24
	OOMKill         compat.ID = 25
	StopTimeout     compat.ID = 26
	Supervision     compat.ID = 27
	Logs            compat.ID = 28
	Start           compat.ID = 30
	Keep            compat.ID = 31
	Volumes         compat.ID = 32
	OwnMounts       compat.ID = 33
	Setuid          compat.ID = 34
	PrivatePorts    compat.ID = 35
	NetOutRules     compat.ID = 36
	Internet        compat.ID = 37
	FailClosed      compat.ID = 38
	Groups          compat.ID = 39
	HostRules       compat.ID = 40
	Forward         compat.ID = 42
	Commits         compat.ID = 46
	Clone           compat.ID = 47
	ImageManagement compat.ID = 48
	Expiry          compat.ID = 49
	ProcessIDs      compat.ID = 50
	StartMain       compat.ID = 52
	SharedPorts     compat.ID = 53
	AppFiles        compat.ID = 54
	FleetApps       compat.ID = 56
)

// A class says what a server that lacks a feature may do with a depot that
// has used it.
type class int

const (
	notStored class = iota // the feature leaves no trace in the depot
	ignorable              // compat: carry on, and preserve what it stored
	readOnly               // ro_compat: a write would undo or misread it
	required               // incompat: not even reading is safe
)

type declaration struct {
	id    compat.ID
	name  string
	depot class
	// inInit marks a feature that the container's warden-init must have too.
	inInit bool
	// requests and fields are the request types and "Message.field" names that
	// use the feature.
	requests []proto.Message_Type
	fields   []string
}

type types = []proto.Message_Type

var table = []declaration{
	{id: Base, name: "base", depot: required, inInit: true},
	{id: Processes, name: "processes", depot: readOnly, inInit: true,
		requests: types{proto.Message_Exec, proto.Message_Attach, proto.Message_Input, proto.Message_Resize, proto.Message_Signal}},
	{id: Images, name: "images", depot: readOnly,
		requests: types{proto.Message_PullImage, proto.Message_ListImages, proto.Message_RemoveImage}},
	{id: UDPPorts, name: "udp-ports", depot: readOnly,
		fields: []string{"NetInRequest.protocol", "NetInRemoveRequest.protocol", "PortMapping.protocol"}},
	{id: PortMappings, name: "port-mappings", requests: types{proto.Message_NetInRemove}},
	{id: PidsLimit, name: "pids-limit", depot: ignorable,
		requests: types{proto.Message_LimitPids}, fields: []string{"Limits.pids"}},
	{id: CPUCap, name: "cpu-cap", depot: ignorable, fields: []string{"LimitCpuRequest.cores", "Limits.cpu_cores"}},
	{id: AtomicCreate, name: "atomic-create", fields: []string{"CreateRequest.limits", "CreateRequest.mappings"}},
	{id: Pause, name: "pause", depot: readOnly, requests: types{proto.Message_Pause, proto.Message_Resume}},
	{id: Labels, name: "labels", depot: ignorable, requests: types{proto.Message_SetLabels},
		fields: []string{"CreateRequest.labels", "ListRequest.labels", "BulkInfoRequest.labels", "SetGraceTimeRequest.labels"}},
	{id: GraceTime, name: "grace-time",
		requests: types{proto.Message_SetGraceTime}, fields: []string{"CreateRequest.never_reap"}},
	{id: BulkInfo, name: "bulk-info", requests: types{proto.Message_BulkInfo}},
	{id: Capacity, name: "capacity", requests: types{proto.Message_Capacity}},
	{id: FileStreams, name: "file-streams", requests: types{proto.Message_PutFiles, proto.Message_GetFiles}},
	{id: Events, name: "events", requests: types{proto.Message_Events}},
	{id: Metrics, name: "metrics"},
	{id: FileOwners, name: "file-owners", fields: []string{"PutFilesRequest.archive", "PutFilesRequest.owner", "GetFilesRequest.archive"}},
	{id: JobDetails, name: "job-details", fields: []string{"ExecRequest.discard_output"}},
	{id: ErrorCodes, name: "error-codes"},
	{id: ContainerIDs, name: "container-ids"},
	{id: GraceTimeLabels, name: "grace-time-labels", fields: []string{"SetGraceTimeRequest.labels"}},
	{id: Launch, name: "launch", depot: readOnly, requests: types{proto.Message_Launch}},
	{id: OOMKill, name: "oom-kill", depot: readOnly, fields: []string{"CreateRequest.on_oom"}},
	{id: StopTimeout, name: "stop-timeout", fields: []string{"StopRequest.timeout"}},
	{id: PrivatePorts, name: "private-ports", depot: readOnly,
		fields: []string{"NetInRequest.host_address", "NetInRemoveRequest.host_address", "PortMapping.host_address"}},
	{id: NetOutRules, name: "net-out-rules", requests: types{proto.Message_NetOutRemove},
		fields: []string{"CreateRequest.net_out"}},
	{id: Internet, name: "internet", depot: readOnly, fields: []string{"NetOutRequest.internet", "NetOutRequest.deny",
		"NetOutRule.internet", "NetOutRule.deny", "NetOutRemoveRequest.internet", "NetOutRemoveRequest.deny"}},
	{id: FailClosed, name: "fail-closed"},
	{id: Supervision, name: "supervision", inInit: true},
	{id: Logs, name: "logs", depot: ignorable, inInit: true, requests: types{proto.Message_Logs}, fields: []string{"ExecRequest.log"}},
	{id: Start, name: "start", depot: ignorable, requests: types{proto.Message_Start}},
	{id: Keep, name: "keep", depot: readOnly, fields: []string{"CreateRequest.keep"}},
	{id: Groups, name: "groups", depot: readOnly, fields: []string{"CreateRequest.groups", "CreateRequest.aliases"}},
	{id: HostRules, name: "host-rules", depot: readOnly, fields: []string{"NetOutRequest.host", "NetOutRule.host", "NetOutRemoveRequest.host"}},
	{id: Volumes, name: "volumes", depot: readOnly, fields: []string{"CreateRequest.volumes"},
		requests: types{proto.Message_CreateVolume, proto.Message_ListVolumes, proto.Message_RemoveVolume}},
	{id: OwnMounts, name: "own-mounts", depot: readOnly, fields: []string{"CreateRequest.BindMount.own"}},
	{id: Setuid, name: "setuid", depot: ignorable, fields: []string{"CreateRequest.allow_setuid"}},
	{id: Forward, name: "forward", requests: types{proto.Message_Dial}},
	{id: Commits, name: "commits", depot: readOnly, requests: types{proto.Message_Commit}},
	{id: Clone, name: "clone", requests: types{proto.Message_Clone}},
	{id: ImageManagement, name: "image-management",
		requests: types{proto.Message_SaveImage, proto.Message_PushImage, proto.Message_PruneImages}},
	{id: Expiry, name: "expiry", depot: readOnly, requests: types{proto.Message_SetExpiry}, fields: []string{"CreateRequest.expiry", "CloneRequest.expiry"}},
	{id: ProcessIDs, name: "process-ids"},
	{id: StartMain, name: "start-main", depot: readOnly, requests: types{proto.Message_StartMain}, fields: []string{"CreateRequest.image_defaults"}},
	{id: SharedPorts, name: "shared-ports", depot: readOnly, requests: types{proto.Message_SharePort}},
	{id: AppFiles, name: "app-files", depot: ignorable, requests: types{
		proto.Message_WriteAppFile, proto.Message_ReadAppFile, proto.Message_RemoveAppFiles, proto.Message_ListApps, proto.Message_LockApp}},
	{id: FleetApps, name: "fleet-apps"},
}
