package ctl

import "github.com/warden/warden/proto"

// An entry holds what a request's message does not say about its command.
type entry struct {
	group, short string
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

type words = []string

var catalog = map[proto.Message_Type]entry{
	proto.Message_Create: {group: groupContainers, short: "Create a container", optional: "handle", examples: words{
		"create",
		"create web --memory 256M --disk 1G -p 8080 -l team=blue --grace_time never",
		"create --image debian:12 -v /srv/data:/data:rw"}},
	proto.Message_Stop: {group: groupContainers, short: "End a container's processes and keep its files", several: true,
		examples: words{"stop web", "stop --handle web --kill"}},
	proto.Message_Destroy: {group: groupContainers, short: "Stop a container and remove it", several: true, aliases: words{"rm"},
		examples: words{"destroy web db"}},
	proto.Message_Pause:  {group: groupContainers, short: "Freeze a container's processes", several: true, examples: words{"pause web"}},
	proto.Message_Resume: {group: groupContainers, short: "Thaw a paused container", several: true, aliases: words{"unpause"}, examples: words{"resume web"}},
	proto.Message_Info: {group: groupContainers, short: "Show a container's state, addresses and usage", aliases: words{"inspect"},
		examples: words{"info web", "info web --json"}},
	proto.Message_BulkInfo: {group: groupContainers, short: "Show the info of many containers at once", optional: "handles",
		examples: words{"bulk_info --json", "bulk_info web db"}},
	proto.Message_List: {group: groupContainers, short: "List handles", aliases: words{"ls"}, examples: words{"list", "list -l team=blue"}},
	proto.Message_SetLabels: {group: groupContainers, short: "Show, set or remove a container's labels", aliases: words{"labels"},
		examples: words{"labels web", "labels web team=blue tier=front --remove owner"}},
	proto.Message_SetGraceTime: {group: groupContainers, short: "Show or change how long an unused container is kept", aliases: words{"grace_time"},
		optional: "grace_time", examples: words{"grace_time web", "grace_time web 10m", "grace_time web never"}},
	proto.Message_Events: {group: groupContainers, short: "Follow what happens to containers", optional: "handle",
		examples: words{"events", "events web --json"}},

	proto.Message_Run: {group: groupJobs, short: "Run a shell script, show its output and exit with its status",
		examples: words{"run web 'echo $HOME; ls -l'", "run --handle web --script 'ulimit -n' --rlimits.nofile 64"}},
	proto.Message_Spawn:  {group: groupJobs, short: "Start a shell script and print its job id", examples: words{"spawn web 'sleep 60; echo done'"}},
	proto.Message_Link:   {group: groupJobs, short: "Wait for a job and print its status and output", examples: words{"link web 7"}},
	proto.Message_Stream: {group: groupJobs, short: "Follow a job's output and exit with its status", examples: words{"stream web 7"}},
	proto.Message_Exec: {group: groupJobs, short: "Run a command with this standard input and exit with its status", examples: words{
		"exec web -- ls -l /",
		"exec -t -u root web -- top",
		"exec -e LANG=C --timeout 30s web -- sort <names.txt"}},
	proto.Message_Attach: {group: groupJobs, short: "Connect to a running job again", examples: words{"attach web 7", "attach -t web 7"}},
	proto.Message_Input:  {group: groupJobs, short: "Send standard input to a process", examples: words{"input web 7 --close <answers.txt"}},
	proto.Message_Resize: {group: groupJobs, short: "Resize a process's terminal", examples: words{"resize web 7 --terminal.rows 50 --terminal.columns 132"}},
	proto.Message_Signal: {group: groupJobs, short: "Send a signal to a job", examples: words{"signal web 7 HUP", "signal web 7 9 --group"}},

	proto.Message_LimitMemory: {group: groupLimits, short: "Show or set the memory limit", optional: "limit_in_bytes",
		examples: words{"limit_memory web", "limit_memory web 256M"}},
	proto.Message_LimitCpu: {group: groupLimits, short: "Show or set the CPU shares and cap",
		examples: words{"limit_cpu web --limit_in_shares 256", "limit_cpu web --cores 1.5"}},
	proto.Message_LimitDisk: {group: groupLimits, short: "Show or set the disk limits", optional: "byte",
		examples: words{"limit_disk web 1G", "limit_disk web --inode 200000"}},
	proto.Message_LimitBandwidth: {group: groupLimits, short: "Set the bandwidth limit", examples: words{"limit_bandwidth web --rate 1M --burst 64K"}},
	proto.Message_LimitPids: {group: groupLimits, short: "Show or set the limit on processes and threads", optional: "max",
		examples: words{"limit_pids web --max 100"}},

	proto.Message_NetIn: {group: groupNetwork, short: "Map a port of the host to the container",
		examples: words{"net_in web --container_port 8080", "net_in web --host_port 5353 --container_port 53 --protocol UDP"}},
	proto.Message_NetInRemove: {group: groupNetwork, short: "Remove a port mapping", examples: words{"net_in_remove web 5353 --protocol UDP"}},
	proto.Message_NetOut: {group: groupNetwork, short: "Let the container reach a destination",
		examples: words{"net_out web --network 192.0.2.0/24 --port 443", "net_out web --network 0.0.0.0/0 --protocol ALL"}},

	proto.Message_CopyIn:   {group: groupFiles, short: "Copy from the server's host into a container", examples: words{"copy_in web /srv/site/ /home/vcap/site"}},
	proto.Message_CopyOut:  {group: groupFiles, short: "Copy from a container to the server's host", examples: words{"copy_out web /home/vcap/logs/ /var/tmp/logs --owner www-data"}},
	proto.Message_PutFiles: {group: groupFiles, short: "Unpack a tar stream from standard input in a container", optional: "path", examples: words{"put_files web /home/vcap <site.tar"}},
	proto.Message_GetFiles: {group: groupFiles, short: "Write a container's files to standard output as a tar stream", examples: words{"get_files web /home/vcap/logs >logs.tar"}},

	proto.Message_PullImage: {hidden: true, short: "Bring an image into the server's store",
		examples: words{"image pull debian:12", "image pull oci:./build/image"}},
	proto.Message_ListImages:  {hidden: true, short: "List the server's images", examples: words{"image list"}},
	proto.Message_RemoveImage: {hidden: true, short: "Remove an image that no container uses", examples: words{"image remove debian:12"}},

	proto.Message_Ping:     {group: groupServer, short: "Check that the server answers", examples: words{"ping"}},
	proto.Message_Echo:     {group: groupServer, short: "Have the server send a message back", examples: words{"echo --message hello"}},
	proto.Message_Hello:    {group: groupServer, short: "Show the server's version and what it offers to clients", examples: words{"hello"}},
	proto.Message_Features: {group: groupServer, short: "Show the features of the server, its depot, its clients and its containers", examples: words{"features"}},
	proto.Message_Capacity: {group: groupServer, short: "Show what the host has and how much is promised", examples: words{"capacity"}},
}
