package requests

import (
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A Rule says what the restricted socket does with a field.
type Rule int

const (
	// Refused is the rule of every field that the table below leaves out.
	Refused Rule = iota
	// Plain passes as it is. The fields of a message in it have rules of their own.
	Plain
	// Unset passes only with its zero value, which clients send for "none".
	Unset
	// Name is the name of a container, volume or group, which is the owner's own.
	Name
	// Image is one of the owner's images, or one that the operator offers.
	Image
	// Hidden is left out of a reply.
	Hidden
)

// fields has, for each rule, the names of a message's fields that go by it.
type fields map[Rule]string

var (
	onlyHandle = fields{Name: "handle"}
	forJob     = fields{Name: "handle", Plain: "job_id"}
	script     = fields{Name: "handle", Plain: "script privileged rlimits discard_output", Unset: "log_tag"}
)

// The addresses in these fields are checked together, by package restrict.
const netOutFields = "network port port_range protocol icmp_type icmp_code internet deny host"

// restricted has the messages that a client of the restricted socket may send.
// Before adding a field, ask whether it can name a path, port or address of the
// host, take something that no quota counts, or outrank other containers.
var restricted = map[protoreflect.Name]fields{
	"PingRequest":     {},
	"EchoRequest":     {Plain: "message"},
	"HelloRequest":    {Plain: "supported required software"},
	"Feature":         {Plain: "id name"},
	"CapacityRequest": {},
	"ListRequest":     {Plain: "labels"},
	"BulkInfoRequest": {Name: "handles", Plain: "labels"},
	"EventsRequest":   onlyHandle,
	"Label":           {Plain: "key value"},

	"CreateRequest":       {Name: "handle groups", Image: "rootfs", Plain: "aliases grace_time limits mappings labels never_reap keep allow_setuid volumes net_out on_oom image_defaults expiry"},
	"LaunchRequest":       {Plain: "create entrypoint args env dir user restart max_restarts health stop_signal publish_all remove attach terminal"},
	"HealthCheck":         {Plain: "command interval_ms timeout_ms start_period_ms retries"},
	"InfoRequest":         onlyHandle,
	"StartRequest":        onlyHandle,
	"StopRequest":         {Name: "handle", Plain: "background kill timeout"},
	"DestroyRequest":      onlyHandle,
	"PauseRequest":        onlyHandle,
	"ResumeRequest":       onlyHandle,
	"SetLabelsRequest":    {Name: "handle", Plain: "labels remove"},
	"SetGraceTimeRequest": {Name: "handle", Plain: "grace_time never_reap labels"},
	"SetExpiryRequest":    {Name: "handle", Plain: "expiry never"},
	"Expiry":              {Plain: "time_ms action"},

	"RunRequest":     script,
	"SpawnRequest":   script,
	"LinkRequest":    forJob,
	"StreamRequest":  forJob,
	"ExecRequest":    {Name: "handle", Plain: "argv env dir user stdin terminal timeout_ms rlimits discard_output log"},
	"LogsRequest":    {Name: "handle", Plain: "job_id follow tail since position"},
	"AttachRequest":  {Name: "handle", Plain: "job_id stdout_offset stderr_offset no_wait keep"},
	"InputRequest":   {Name: "handle", Plain: "job_id data close"},
	"ResizeRequest":  {Name: "handle", Plain: "job_id terminal"},
	"SignalRequest":  {Name: "handle", Plain: "job_id signal group"},
	"TerminalSize":   {Plain: "rows columns"},
	"ResourceLimits": {Plain: "as core cpu data fsize locks nofile nproc rss stack"},

	"Limits":                {Plain: "memory_bytes cpu_cores disk_bytes pids bandwidth_rate bandwidth_burst"},
	"LimitMemoryRequest":    {Name: "handle", Plain: "limit_in_bytes"},
	"LimitCpuRequest":       {Name: "handle", Plain: "cores"},
	"LimitPidsRequest":      {Name: "handle", Plain: "max"},
	"LimitDiskRequest":      {Name: "handle", Plain: "block_limit block block_soft block_hard byte_limit byte byte_soft byte_hard"},
	"LimitBandwidthRequest": {Name: "handle", Plain: "rate burst"},

	"PortMapping":         {Plain: "container_port protocol host_address", Unset: "host_port"},
	"NetInRequest":        {Name: "handle", Plain: "container_port protocol host_address", Unset: "host_port"},
	"NetInRemoveRequest":  {Name: "handle", Plain: "host_port protocol host_address"},
	"NetOutRule":          {Plain: netOutFields, Unset: "log"},
	"NetOutRequest":       {Name: "handle", Plain: netOutFields, Unset: "log"},
	"NetOutRemoveRequest": {Name: "handle", Plain: netOutFields, Unset: "log"},
	"DialRequest":         {Name: "handle", Plain: "port"},

	"PutFilesRequest": {Name: "handle", Plain: "path privileged data end archive owner"},
	"GetFilesRequest": {Name: "handle", Plain: "path privileged archive"},

	"VolumeMount":         {Name: "name", Plain: "path read_only"},
	"CreateVolumeRequest": {Name: "name", Plain: "size_bytes"},
	"ListVolumesRequest":  {},
	"RemoveVolumeRequest": {Name: "name"},

	"StartMainRequest":      {Name: "handle", Plain: "entrypoint args env dir user restart max_restarts stop_signal check"},
	"PortCheck":             {Plain: "port path interval_ms timeout_ms start_period_ms retries start_interval_ms end_after"},
	"WriteAppFileRequest":   {Name: "app", Plain: "file offset data more"},
	"ReadAppFileRequest":    {Name: "app", Plain: "file offset"},
	"RemoveAppFilesRequest": {Name: "app", Plain: "keep"},
	"ListAppsRequest":       {},
	"LockAppRequest":        {Name: "app"},

	"PullImageRequest":   {Image: "reference"},
	"ListImagesRequest":  {},
	"RemoveImageRequest": {Image: "reference"},

	"CommitRequest": {Name: "handle name", Plain: "labels"},
	"CloneRequest":  {Name: "handle new_handle", Plain: "expiry labels clear_labels grace_time never_reap net_out clear_net_out limits mappings"},
}

// replies has the fields of replies that do not pass as they are.
var replies = map[protoreflect.Name]fields{
	"SharedPort":       {Name: "name"},
	"ListAppsResponse": {Name: "apps"},
	"CreateResponse":   onlyHandle,
	"CloneResponse":    onlyHandle,
	"LaunchResponse":   onlyHandle,
	"ListResponse":     {Name: "handles"},
	"EventsResponse":   onlyHandle,
	"Entry":            onlyHandle,
	"InfoResponse":     {Name: "groups", Hidden: "container_path"},
	"Volume":           {Name: "name handles"},
	"VolumeMount":      {Name: "name"},
	"Details":          {Image: "rootfs"},
	"Image":            {Image: "reference"},
}

// RequestRule returns the rule for a field of a request, or of a message within one.
func RequestRule(field protoreflect.FieldDescriptor) Rule { return requestRules()[keyOf(field)] }

// ReplyRule returns the rule for a field of a reply, or of a message within one.
func ReplyRule(field protoreflect.FieldDescriptor) Rule {
	return max(Plain, replyRules()[keyOf(field)])
}

type fieldKey struct{ message, field protoreflect.Name }

func keyOf(field protoreflect.FieldDescriptor) fieldKey {
	return fieldKey{field.Parent().Name(), field.Name()}
}

var requestRules, replyRules = byField(restricted), byField(replies)

func byField(messages map[protoreflect.Name]fields) func() map[fieldKey]Rule {
	return sync.OnceValue(func() map[fieldKey]Rule {
		rules := map[fieldKey]Rule{}
		for message, fields := range messages {
			for rule, names := range fields {
				for name := range strings.FieldsSeq(names) {
					rules[fieldKey{message, protoreflect.Name(name)}] = rule
				}
			}
		}
		return rules
	})
}
