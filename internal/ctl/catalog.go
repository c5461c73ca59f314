package ctl

import "github.com/warden/warden/proto"

// An entry holds a command's examples and shorthands. A request that has no
// entry still gets a complete command.
type entry struct {
	// examples are command lines without "wardenctl".
	examples []string
	aliases  []string
	// optional names a field that may follow the required ones as an argument.
	optional string
	// several means that further arguments are handles, each sent the same request.
	several bool
	// hidden commands have a better spelling.
	hidden bool
}

// groupsByFile places a request in the help by the file that defines its
// message. The requests of other files are listed under the server.
var groupsByFile = map[string]string{
	"warden/container.proto": groupContainers,
	"warden/launch.proto":    groupContainers,
	"warden/commit.proto":    groupContainers,
	"warden/info.proto":      groupContainers,
	"warden/events.proto":    groupContainers,
	"warden/expiry.proto":    groupContainers,
	"warden/job.proto":       groupJobs,
	"warden/process.proto":   groupJobs,
	"warden/logs.proto":      groupJobs,
	"warden/limits.proto":    groupLimits,
	"warden/network.proto":   groupNetwork,
	"warden/dial.proto":      groupNetwork,
	"warden/files.proto":     groupFiles,
	"warden/volume.proto":    groupFiles,
	"warden/image.proto":     groupFiles,
}

type words = []string

var catalog = map[proto.Message_Type]entry{
	proto.Message_Create: {optional: "handle", examples: words{
		"create",
		"create web --memory 256M --disk 1G -p 8080 -l team=blue --grace_time never",
		"create --image debian:12 -v /srv/data:/data:rw",
		"create workspace --keep"}},
	proto.Message_Launch: {examples: words{
		"launch db --image postgres:16 -e POSTGRES_PASSWORD=x -p 5432 -m 512M --restart always",
		"launch web --image nginx -P --health-cmd 'curl -f localhost'",
		"launch --rm -it --image debian:12 -- bash"}},
	proto.Message_Stop:      {several: true, examples: words{"stop web", "stop db --timeout 1m", "stop --handle web --kill"}},
	proto.Message_Start:     {several: true, examples: words{"start web db"}},
	proto.Message_Destroy:   {several: true, aliases: words{"rm"}, examples: words{"destroy web db"}},
	proto.Message_Pause:     {several: true, examples: words{"pause web"}},
	proto.Message_Resume:    {several: true, aliases: words{"unpause"}, examples: words{"resume web"}},
	proto.Message_Info:      {aliases: words{"inspect"}, examples: words{"info web", "info web --json"}},
	proto.Message_BulkInfo:  {optional: "handles", examples: words{"bulk_info --json", "bulk_info web db"}},
	proto.Message_List:      {aliases: words{"ls"}, examples: words{"list", "list -l team=blue"}},
	proto.Message_SetLabels: {aliases: words{"labels"}, examples: words{"labels web", "labels web team=blue tier=front --remove owner"}},
	proto.Message_SetGraceTime: {aliases: words{"grace_time"},
		optional: "grace_time", examples: words{"grace_time web", "grace_time web 10m", "grace_time web never"}},
	proto.Message_SetExpiry: {aliases: words{"expiry"},
		examples: words{"expiry web", "expiry web --expire 2h", "expiry web --expire 10m --on_expiry pause", "expiry web --never"}},
	proto.Message_Events: {optional: "handle", examples: words{"events", "events web --json"}},

	proto.Message_Run:    {examples: words{"run web 'echo $HOME; ls -l'", "run --handle web --script 'ulimit -n' --rlimits.nofile 64"}},
	proto.Message_Spawn:  {examples: words{"spawn web 'sleep 60; echo done'"}},
	proto.Message_Link:   {examples: words{"link web 7"}},
	proto.Message_Stream: {examples: words{"stream web 7"}},
	proto.Message_Exec: {examples: words{
		"exec web -- ls -l /",
		"exec -t -u root web -- top",
		"exec -d --log web -- ./worker",
		"exec -e LANG=C --timeout 30s web -- sort <names.txt"}},
	proto.Message_Attach: {examples: words{"attach web 7", "attach -t web 7"}},
	proto.Message_Logs:   {optional: "job_id", examples: words{"logs -f db", "logs web 7 --tail 20", "logs db --since 10m --timestamps"}},
	proto.Message_Input:  {examples: words{"input web 7 --close <answers.txt"}},
	proto.Message_Resize: {examples: words{"resize web 7 --terminal.rows 50 --terminal.columns 132"}},
	proto.Message_Signal: {examples: words{"signal web 7 HUP", "signal web 7 9 --group"}},

	proto.Message_LimitMemory:    {optional: "limit_in_bytes", examples: words{"limit_memory web", "limit_memory web 256M"}},
	proto.Message_LimitCpu:       {examples: words{"limit_cpu web --limit_in_shares 256", "limit_cpu web --cores 1.5"}},
	proto.Message_LimitDisk:      {optional: "byte", examples: words{"limit_disk web 1G", "limit_disk web --inode 200000"}},
	proto.Message_LimitBandwidth: {examples: words{"limit_bandwidth web --rate 1M --burst 64K"}},
	proto.Message_LimitPids:      {optional: "max", examples: words{"limit_pids web --max 100"}},

	proto.Message_NetIn: {examples: words{
		"net_in web --container_port 8080",
		"net_in web -p 127.0.0.1:8080:80",
		"net_in web --host_port 5353 --container_port 53 --protocol UDP"}},
	proto.Message_NetInRemove: {examples: words{"net_in_remove web 5353 --protocol UDP"}},
	proto.Message_NetOut: {examples: words{
		"net_out web --internet",
		"net_out web --host '*.debian.org' --port 443",
		"net_out web --deny 203.0.113.0/24",
		"net_out web --network 192.0.2.0/24 --port 443"}},
	proto.Message_NetOutRemove: {examples: words{"net_out_remove web --internet", "net_out_remove web --network 192.0.2.0/24 --port 443"}},
	proto.Message_Dial:         {examples: words{"dial cache 6379 <commands.txt"}},

	proto.Message_CopyIn:   {examples: words{"copy_in web /srv/site/ /home/vcap/site"}},
	proto.Message_CopyOut:  {examples: words{"copy_out web /home/vcap/logs/ /var/tmp/logs --owner www-data"}},
	proto.Message_PutFiles: {optional: "path", examples: words{"put_files web /home/vcap <site.tar"}},
	proto.Message_GetFiles: {examples: words{"get_files web /home/vcap/logs >logs.tar"}},

	proto.Message_PullImage:   {hidden: true, examples: words{"image pull debian:12", "image pull oci:./build/image"}},
	proto.Message_ListImages:  {hidden: true, examples: words{"image list"}},
	proto.Message_RemoveImage: {hidden: true, examples: words{"image remove debian:12"}},
	proto.Message_SaveImage:   {hidden: true, examples: words{"image save local:tools tools.tar", "image save debian:12 --tag base:1 >base.tar"}},
	proto.Message_PushImage:   {hidden: true, examples: words{"image push local:tools registry.example.com/team/tools:1"}},
	proto.Message_PruneImages: {hidden: true, examples: words{"image prune", "image prune --all"}},

	proto.Message_Commit: {examples: words{"commit web tools", "commit web team/tools:2 -l stage=tested"}},
	proto.Message_Clone:  {optional: "new_handle", examples: words{"clone web", "clone web trial -p 8080 --clear_labels --grace_time 10m"}},

	proto.Message_CreateVolume: {hidden: true, examples: words{"volume create pgdata", "volume create cache --size 10G"}},
	proto.Message_ListVolumes:  {hidden: true, examples: words{"volume list"}},
	proto.Message_RemoveVolume: {hidden: true, examples: words{"volume remove cache pgdata"}},

	proto.Message_StartMain:      {hidden: true, examples: words{"start_main web --entrypoint ./serve --restart ALWAYS"}},
	proto.Message_SharePort:      {hidden: true, examples: words{"share_port web --name web --host_port 80 --container_port 8080 --open"}},
	proto.Message_WriteAppFile:   {hidden: true, examples: words{"write_app_file web notes <notes.txt"}},
	proto.Message_ReadAppFile:    {hidden: true, examples: words{"read_app_file web record.json"}},
	proto.Message_RemoveAppFiles: {hidden: true, examples: words{"remove_app_files web"}},
	proto.Message_ListApps:       {hidden: true, examples: words{"list_apps"}},
	proto.Message_LockApp:        {hidden: true, examples: words{"lock_app web"}},

	proto.Message_Echo: {examples: words{"echo --message hello"}},
}
