package ctl

import (
	"cmp"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// fieldHelp describes a field's flag: by its message and name, else by its name.
func fieldHelp(field protoreflect.FieldDescriptor) string {
	parent, name := string(field.ContainingMessage().Name()), string(field.Name())
	if parent == "ResourceLimits" {
		return "the job's " + name + " rlimit"
	}
	return cmp.Or(flagHelp[parent+"."+name], flagHelp[name], "the request's "+name)
}

var flagLetters = map[protoreflect.FullName]string{
	"warden.ExecRequest.env":  "e",
	"warden.ExecRequest.dir":  "w",
	"warden.ExecRequest.user": "u",

	"warden.LaunchRequest.env":         "e",
	"warden.LaunchRequest.dir":         "w",
	"warden.LaunchRequest.user":        "u",
	"warden.LaunchRequest.attach":      "a",
	"warden.LaunchRequest.publish_all": "P",
}

// A word in backquotes names the flag's value in the help.
var flagHelp = map[string]string{
	"handle":               "the container's `HANDLE`",
	"handles":              "a `HANDLE` to report on; repeatable",
	"job_id":               "the job's `ID`",
	"message":              "what to send",
	"CreateRequest.handle": "the container's `HANDLE` (default: its id)",
	"EventsRequest.handle": "only events of the container with this `HANDLE`",

	"BindMount.src_path":    "`PATH` on the server's host",
	"BindMount.dst_path":    "`PATH` in the container",
	"mode":                  "read-only or writable",
	"grace_time":            "how long to outlive the last connection: seconds, 5m, 2h or never",
	"never_reap":            "the same as a grace time of never",
	"CreateRequest.keep":    "outlast a reboot or a power cut; never reaped unless --grace_time is given",
	"CreateRequest.network": "take the /30 that holds this `ADDRESS`",
	"rootfs":                "a `DIR`, or an image: docker://REF, oci:DIR, docker-archive:FILE",
	"background":            "return at once, not when the processes are gone",
	"kill":                  "send KILL at once, not TERM first",
	"StopRequest.timeout":   "how long to wait before KILL: seconds, 2m (default 10)",
	"on_oom":                "out of memory: stop the container, or only kill a process (default stop; for launch, kill)",
	"key":                   "a label's key",
	"value":                 "that label's value",
	"remove":                "remove the label with this `KEY`; repeatable",

	"script":          "the shell `SCRIPT` to run",
	"privileged":      "act as the container's root, not as vcap",
	"discard_output":  "keep no output, and set no limit on it",
	"log_tag":         "also send each line to syslog under this `TAG`",
	"argv":            "one `WORD` of the command; repeatable",
	"env":             "set `KEY=VALUE`, or pass on KEY from this environment; repeatable",
	"dir":             "start in `DIR` (default: the image's, else the user's home)",
	"user":            "run as `USER` or USER:GROUP (default: the main process's, else vcap)",
	"stdin":           "keep standard input open; false gives the process none",
	"ExecRequest.log": "with --detach, store the output for 'wardenctl logs'",
	"timeout_ms":      "kill the process after this many milliseconds",
	"rows":            "the terminal's height",
	"columns":         "the terminal's width",
	"stdout_offset":   "skip this many bytes of standard output",
	"stderr_offset":   "skip this many bytes of standard error",
	"no_wait":         "print only the output so far",
	"keep":            "have the server remember the job after it has ended",
	"signal":          "a number, or a name such as TERM",
	"group":           "signal the job's whole process group",
	"close":           "end the job's input afterwards",
	"reference":       "the `IMAGE`: [docker://]REF, oci:DIR or docker-archive:FILE",
	"host_port":       "`PORT` on the host (default: one from the pool)",
	"container_port":  "`PORT` in the container (default: the host port)",
	"protocol":        "the protocol (default TCP)",
	"network":         "the `DESTINATION`: an address, a CIDR block or FIRST-LAST",
	"port":            "the destination `PORT`",
	"port_range":      "the destination ports `LOW:HIGH`",
	"internet":        "open the public internet: not the host, other containers or private networks",
	"deny":            "shut `NETWORK`, whatever allows it; repeatable",
	"host":            "open the addresses that the container gets for `NAME` or *.DOMAIN",
	"host_address":    "only on this `ADDRESS` of the host, such as 127.0.0.1",
	"groups":          "join the group `NAME`, whose members reach each other and resolve each other by handle; repeatable",
	"aliases":         "another `NAME` by which its groups know it; repeatable",
	"icmp_type":       "the ICMP type; -1 is any",
	"icmp_code":       "the ICMP code; -1 is any",
	"log":             "log new TCP connections to the kernel's log",
	"path":            "`PATH` in the container",
	"owner":           "give the files to `USER` or USER:GROUP of the host (default root)",
	"limit_in_bytes":  "the limit on memory and swap together",
	"limit_in_shares": "the weight against other busy containers",
	"cores":           "a hard cap, such as 1.5; 0 lifts it",
	"max":             "the most processes and threads; 0 is unlimited",
	"rate":            "bytes per second, in each direction",
	"burst":           "bytes that may pass at once",

	"NetInRemoveRequest.host_port":    "the mapping's `PORT` on the host",
	"NetInRemoveRequest.host_address": "the mapping's `ADDRESS`, if the port is mapped on several",
	"NetOutRemoveRequest.internet":    "remove the rule that opens the internet",
	"NetOutRemoveRequest.deny":        "remove the rule that shuts `NETWORK`; repeatable",
	"NetOutRemoveRequest.host":        "remove the rule for `NAME`",
	"NetOutRemoveRequest.log":         "ignored: a rule is removed whether or not it logs",
	"CopyInRequest.src_path":          "`PATH` on the server's host; a trailing / copies its contents",
	"CopyInRequest.dst_path":          "`PATH` in the container",
	"CopyOutRequest.src_path":         "`PATH` in the container; a trailing / copies its contents",
	"CopyOutRequest.dst_path":         "`PATH` on the server's host",
	"PutFilesRequest.archive":         "keep the stream's owners; writes as the container's root",
	"PutFilesRequest.owner":           "give the files to `USER` or USER:GROUP of the container; writes as its root",
	"GetFilesRequest.archive":         "put owners and hard links in the stream",

	"entrypoint":                  "run `PROGRAM` instead of the image's entrypoint and command; '' is none",
	"args":                        "one `WORD` of the command; repeatable",
	"restart":                     "no, on-failure[:COUNT] or always (default no)",
	"max_restarts":                "with on-failure, give up after this many restarts",
	"stop_signal":                 "what stop sends first (default: the image's, else TERM)",
	"publish_all":                 "map each port that the image exposes",
	"LaunchRequest.attach":        "stay in the foreground with standard input, and exit with the process's status",
	"LaunchRequest.remove":        "destroy the container when the process has ended",
	"LaunchRequest.dir":           "start in `DIR`, which is made if need be (default: the image's, else /)",
	"LaunchRequest.user":          "run as `USER` or USER:GROUP (default: the image's, else root)",
	"HealthCheck.command":         "check the health with this shell `SCRIPT` (default: the image's check)",
	"HealthCheck.interval_ms":     "the `TIME` between checks (default 30s)",
	"HealthCheck.timeout_ms":      "the `TIME` that a check may take (default 30s)",
	"HealthCheck.start_period_ms": "the `TIME` after a start in which failures do not count",
	"HealthCheck.retries":         "unhealthy after this many failures in a row (default 3)",

	"memory_bytes":    "limit memory and swap together",
	"cpu_shares":      "the weight against other busy containers",
	"cpu_cores":       "cap the CPU at this many cores, such as 1.5",
	"disk_bytes":      "limit what the container may write",
	"disk_inodes":     "limit the number of files",
	"pids":            "limit processes and threads",
	"bandwidth_rate":  "limit bytes per second, in each direction",
	"bandwidth_burst": "bytes that may pass at once",

	"byte_hard":   "the hard limit; 0 is unlimited",
	"byte":        "the same, unless byte_hard is given",
	"byte_limit":  "the same, unless byte or byte_hard is given",
	"byte_soft":   "the soft limit",
	"block_hard":  "the hard limit in blocks of 1,024 bytes; wins over bytes",
	"block":       "the same, unless block_hard is given",
	"block_limit": "the same, unless block or block_hard is given",
	"block_soft":  "the soft limit in blocks",
	"inode_hard":  "the hard limit on the number of files; 0 is unlimited",
	"inode":       "the same, unless inode_hard is given",
	"inode_limit": "the same, unless inode or inode_hard is given",
	"inode_soft":  "the soft limit on the number of files",
}
