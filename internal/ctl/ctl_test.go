package ctl

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/prototext"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/testing/fakeserver"
	"github.com/warden/warden/proto"
)

type outcome struct {
	status         int
	stdout, stderr string
}

// typed runs a command line against server, as a shell would split it.
func typed(t *testing.T, server *fakeserver.Server, line, stdin string) outcome {
	t.Helper()
	args, err := splitWords(line)
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("WARDEN_SOCKET", server.Socket)
	t.Setenv("WARDEN_FLEET", "")
	var stdout, stderr strings.Builder
	status := Main(context.WithoutCancel(t.Context()), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

// answering returns a server that answers every request with frames. It tells no
// container ids, so that commands do not begin with an Info.
func answering(t *testing.T, frames ...proto.Payload) *fakeserver.Server {
	features := feature.All().Minus(feature.Of(feature.ContainerIDs))
	return fakeserver.Start(t, fakeserver.Speaking(features, fakeserver.Reply(frames...)))
}

func (got outcome) must(t *testing.T, want outcome) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %#v\nwant %#v", got, want)
	}
}

func TestCommandLinesBecomeRequests(t *testing.T) {
	t.Chdir("/usr")
	t.Setenv("PASSED", "on")
	t.Setenv("TERM", "vt100")
	for line, want := range map[string]string{
		// The original's syntax.
		"--trace --exit_on_error -- info --handle web":                                       `handle: "web"`,
		"spawn --handle a --script 'ls -l' --privileged --rlimits.nofile 5 --rlimits.core 0": `handle: "a" script: "ls -l" privileged: true rlimits {nofile: 5 core: 0}`,
		"net_out --handle a --protocol ICMP --icmp_type -1 --network 192.0.2.1":              `handle: "a" protocol: ICMP icmp_type: -1 network: "192.0.2.1"`,
		"limit_memory --handle a":                            `handle: "a"`,
		"limit_disk --handle a --block 18446744073709551615": `handle: "a" block: 18446744073709551615`,
		"echo --message --json":                              `message: "--json"`,
		"create --grace_time 0":                              `grace_time: 0`,
		"create --bind_mounts[0].src_path /a --bind_mounts[0].dst_path /b --bind_mounts[0].mode RO --bind-mounts[1].mode=rw --bind_mounts[1].dst_path /d --bind_mounts[1].src_path /c": `bind_mounts {src_path: "/a" dst_path: "/b" mode: RO} bind_mounts {src_path: "/c" dst_path: "/d" mode: RW}`,
		// Arguments, units and short forms.
		"limit_memory a 1.5g":                               `handle: "a" limit_in_bytes: 1610612736`,
		"limit-bandwidth a --burst 64K 1M":                  `handle: "a" rate: 1048576 burst: 65536`,
		"limit_pids a --max 9":                              `handle: "a" max: 9`,
		"run a true --rlimits.as=unlimited":                 `handle: "a" script: "true" rlimits {as: 18446744073709551615}`,
		"info -- -odd":                                      `handle: "-odd"`,
		"net_in a --protocol udp --container-port 53":       `handle: "a" container_port: 53 protocol: UDP`,
		"signal --handle a 7 hup":                           `handle: "a" job_id: 7 signal: 1`,
		"grace_time a 5m":                                   `handle: "a" grace_time: 300`,
		"grace_time a never":                                `handle: "a" never_reap: true`,
		"labels a k=v=w empty= --remove x --remove y":       `handle: "a" labels {key: "k" value: "v=w"} labels {key: "empty" value: ""} remove: ["x", "y"]`,
		"list -l k,j":                                       `labels {key: "k,j"}`,
		"bulk_info a b":                                     `handles: ["a", "b"]`,
		"copy_in a ./site/ rel":                             `handle: "a" src_path: "/usr/site/" dst_path: "rel"`,
		"image pull oci:img":                                `reference: "oci:/usr/img"`,
		"image rm debian:12":                                `reference: "docker://debian:12"`,
		"create --image debian":                             `rootfs: "docker://debian"`,
		"create --rootfs docker://debian":                   `rootfs: "docker://debian"`,
		"create w -m 1M --cpus .5 -p 80 -p 5:6/udp -v d:/d": `handle: "w" limits {memory_bytes: 1048576 cpu_cores: 0.5} mappings {container_port: 80} mappings {host_port: 5 container_port: 6 protocol: UDP} bind_mounts {src_path: "/usr/d" dst_path: "/d" mode: RO}`,
		"exec a ls -l -- x":                                 `handle: "a" argv: ["ls", "-l", "--", "x"] stdin: true`,
		"exec --handle a -- -ls":                            `handle: "a" argv: "-ls" stdin: true`,
		"exec -- a ls -t":                                   `handle: "a" argv: ["ls", "-t"] stdin: true`,
		"exec -e PASSED -e UNSET_ a -u root --timeout 1.5 -d -- id -u": `handle: "a" argv: ["id", "-u"] env: "PASSED=on" user: "root" timeout_ms: 1500 stdin: false`,
		"exec -it a -- sh": `handle: "a" argv: "sh" env: "TERM=vt100" stdin: true terminal {rows: 24 columns: 80}`,
	} {
		server := answering(t, &proto.ErrorResponse{Message: new("enough")})
		got := typed(t, server, line, "")
		if len(server.Requests()) != 1 {
			t.Errorf("%s: sent %v; %#v", line, server.Requests(), got)
			continue
		}
		sent := server.Requests()[0]
		wanted := sent.ProtoReflect().New().Interface()
		if err := prototext.Unmarshal([]byte(want), wanted); err != nil || !protobuf.Equal(sent, wanted) {
			t.Errorf("%s: %v\nsent %v\nwant %v", line, err, sent, want)
		}
	}
}

func TestMistakesAreNamedAndNothingIsSent(t *testing.T) {
	server := answering(t, &proto.PingResponse{})
	for line, want := range map[string]string{
		"creat":                               "did you mean create?",
		"help creat":                          "did you mean create?",
		"image pul":                           `unknown command "pul"`,
		"info":                                "info needs --handle\n  see 'wardenctl info --help'",
		"info a b":                            `unexpected argument "b"`,
		"stop --handle a --kill true":         `unexpected argument "true"`,
		"run a echo hi":                       "quote it",
		"exec a":                              "needs a command",
		"exec a --":                           "needs a command",
		"resize a 1 --terminal.rows 5":        "needs --terminal.columns",
		"create --bind_mounts[0].src_path /a": "needs --bind_mounts[0].dst_path",
		"create --bind_mounts[999999999].mode RO": "leave no gaps",
		"create -p 70000":                         "from 1 to 65535",
		"create -v /a:/b:rx":                      "SRC:DST[:ro|rw]",
		"create -l =v":                            "want KEY=VALUE",
		"limit_memory a lots":                     "want a size such as",
		"limit_memory a --limit_in_bytes -1":      "want a size such as",
		"link a 4294967296":                       "want at most 4294967295",
		"net_in a --protocol SCTP":                "want one of TCP, UDP",
		"cp a b":                                  "exactly one of the paths",
		"top --interval 0":                        "at least 100ms",
	} {
		if got := typed(t, server, line, ""); got.status != 1 || got.stdout != "" || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: got %#v, want %q", line, got, want)
		}
	}
	if sent := server.Requests(); len(sent) > 0 {
		t.Errorf("sent %v", sent)
	}
}

func TestEveryCommandIsDocumented(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Name() == "completion" {
			return
		}
		if cmd.Short == "" || !cmd.HasSubCommands() && !strings.Contains(cmd.Example, "wardenctl ") {
			t.Errorf("%s lacks a description or an example", cmd.CommandPath())
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Usage == "" {
				t.Errorf("%s --%s has no help", cmd.CommandPath(), flag.Name)
			}
		})
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(Root())
}

func TestExamplesReachTheServer(t *testing.T) {
	server := answering(t, &proto.ErrorResponse{Message: new("enough")})
	for _, about := range catalog {
		for _, example := range about.examples {
			example, _, _ = strings.Cut(strings.ReplaceAll(example, " >", " <"), " <")
			if got := typed(t, server, example, "input"); !strings.Contains(got.stderr, "enough") {
				t.Errorf("%s: %#v", example, got)
			}
		}
	}
}

func TestResponsesPrintAsTheOriginalDoes(t *testing.T) {
	server := answering(t, &proto.LinkResponse{ExitStatus: new(uint32(0)), Stdout: new("a\n\x1b[1mb\n"), Stderr: new(""), Info: &proto.InfoResponse{
		State:      new("active"),
		MemoryStat: &proto.InfoResponse_MemoryStat{Rss: new(uint64(0)), HierarchicalMemoryLimit: new(uint64(9223372036854771712))},
		JobIds:     []uint64{4, 5},
		Mappings:   []*proto.PortMapping{{Protocol: proto.PortMapping_UDP.Enum()}},
	}})
	typed(t, server, "link a 1", "").must(t, outcome{stdout: "exit_status : 0\nstdout : a\n\x1b[1mb\n\nstderr : \n" + `info.state : active
info.memory_stat.rss : 0
info.memory_stat.hierarchical_memory_limit : 9223372036854771712
info.job_ids[0] : 4
info.job_ids[1] : 5
info.mappings[0].protocol : UDP
`})
	typed(t, server, "--trace link a 1 --json", "").must(t, outcome{stderr: "+ link a 1 --json\n", stdout: `{"exit_status":0,"stdout":"a\n\u001b[1mb\n","stderr":"",` +
		`"info":{"state":"active","events":[],"memory_stat":{"rss":0,"hierarchical_memory_limit":9223372036854771712},` +
		`"job_ids":[4,5],"blocked_job_ids":[],"mappings":[{"protocol":"UDP"}],"labels":[],"net_out":[],"volumes":[],"groups":[],"aliases":[]}}` + "\n"})
}

func TestOthersTextCannotControlTheTerminal(t *testing.T) {
	const evil = "x\x1b]0;owned\a\r\n\u009b\x9b\u202e\x7f$(id)"
	info := &proto.InfoResponse{State: new(evil), Events: []string{evil}, Labels: []*proto.Label{{Key: new(evil), Value: new(evil)}}}
	bulk := &proto.BulkInfoResponse{Containers: []*proto.BulkInfoResponse_Entry{{Handle: new(evil), Info: info}, {Handle: new("b"), Error: new(evil)}}}
	features := []*proto.Feature{{Id: new(uint32(2)), Name: new(evil)}}
	image := &proto.Image{Reference: new(evil), Digest: new(evil)}
	for line, frames := range map[string][]proto.Payload{
		"list":                  {&proto.ListResponse{Handles: []string{evil}}},
		"info a":                {info},
		"ps":                    {bulk},
		"ps -q":                 {bulk},
		"top --interval 100ms":  {bulk},
		"ping":                  {&proto.ErrorResponse{Message: new(evil), Data: new(evil)}},
		"events":                {&proto.EventsResponse{}, &proto.EventsResponse{Type: new(evil), Handle: new(evil)}, nil},
		"features":              {&proto.FeaturesResponse{Supported: features, Clients: []*proto.FeaturesResponse_Peers{{Names: []string{evil}}}}},
		"image list":            {&proto.ListImagesResponse{Images: []*proto.Image{image}}},
		"image pull docker://a": {&proto.PullImageResponse{Layer: new(evil), Cached: new(true)}, &proto.PullImageResponse{Image: image}},
	} {
		server := answering(t, frames...)
		for _, mode := range []string{"", " --json"} {
			got := typed(t, server, line+mode, "")
			if all := got.stdout + got.stderr; !strings.Contains(all, "owned") || escapeExcept("\n", all) != all || strings.Contains(all, "\n\\u009b") {
				t.Errorf("%s%s printed %q", line, mode, all)
			}
			if mode != "" && got.stdout != "" && !json.Valid([]byte(got.stdout)) {
				t.Errorf("%s%s printed %q", line, mode, got.stdout)
			}
		}
	}
}

func TestCompletionOffersOnlyHarmlessHandles(t *testing.T) {
	server := answering(t, &proto.ListResponse{Handles: []string{"web", "w$(id)", "w\n:1", "w x", "", "db", "-rf"}})
	for line, want := range map[string]string{
		"info w":                  "web\n:4\n",
		"exec ''":                 "web\ndb\n:4\n",
		"stop --handle d":         "db\n:4\n",
		"destroy web ''":          "db\n:4\n",
		"info web ''":             ":4\n",
		"create ''":               ":4\n",
		"net_in a --protocol ''":  "TCP\nUDP\n:4\n",
		"cp w":                    "web:\n:2\n",
		"copy_in --handle web ''": ":0\n",
	} {
		if got := typed(t, server, "__completeNoDesc "+line, ""); got.stdout != want {
			t.Errorf("%s: got %q, want %q", line, got.stdout, want)
		}
	}
}

// echoing answers Echo and refuses the rest.
func echoing(request proto.Payload) []proto.Payload {
	if r, ok := request.(*proto.EchoRequest); ok {
		return []proto.Payload{&proto.EchoResponse{Message: r.Message}}
	}
	return []proto.Payload{&proto.ErrorResponse{Message: new("unknown handle"), Data: new("see ps")}}
}

func TestScripts(t *testing.T) {
	const script = "\uFEFFecho 'a b' --json\r\n\r\n# a comment\r\ninfo gone\r\n  echo c # too\r\nexit\r\necho never\r\n"
	const complaint = "wardenctl: unknown handle\n  see ps\n"
	server := fakeserver.Start(t, fakeserver.Current(echoing))
	typed(t, server, "", script).must(t, outcome{1, "{\"message\":\"a b\"}\nmessage : c\n", complaint})
	if _, accepted := server.Connections(); accepted != 1 {
		t.Errorf("a script took %d connections, so it may lose its containers between lines", accepted)
	}
	typed(t, server, "--trace --exit_on_error", "echo a\ninfo gone\necho b\n").must(t, outcome{1, "+ echo a\nmessage : a\n+ info gone\n", complaint})
	typed(t, server, "", "echo 'a\necho b").must(t, outcome{1, "message : b\n", "wardenctl: the line ends inside a quote\n"})
	typed(t, server, "", "").must(t, outcome{})
}

func TestSeveralHandlesGoOnPastAFailure(t *testing.T) {
	server := fakeserver.Start(t, fakeserver.Current(func(request proto.Payload) []proto.Payload {
		if r := request.(*proto.StopRequest); r.GetHandle() != "gone" && r.GetKill() {
			return []proto.Payload{&proto.StopResponse{}}
		}
		return echoing(request)
	}))
	typed(t, server, "stop a gone b --kill --json", "").must(t, outcome{1, "{}\n{}\n",
		`{"error":{"code":"not_found","subject":"container","message":"gone: unknown handle","advice":"see ps"}}` + "\n"})
}

func TestSocketFlagWinsOverTheEnvironment(t *testing.T) {
	named, other := answering(t, &proto.PingResponse{}), answering(t)
	typed(t, other, "--socket "+quoteWord(named.Socket)+" -- ping", "").must(t, outcome{})
	if err := os.Remove(other.Socket); err != nil {
		t.Fatal(err)
	}
	if got := typed(t, other, "ping", ""); got.status != 1 || !strings.Contains(got.stderr, "start wardend") {
		t.Errorf("got %#v", got)
	}
}

func TestAgainstTheOriginalServer(t *testing.T) {
	server := fakeserver.Start(t, fakeserver.Original(func(request proto.Payload) []proto.Payload {
		switch r := request.(type) {
		case *proto.SpawnRequest:
			return []proto.Payload{&proto.SpawnResponse{JobId: new(uint32(1))}}
		case *proto.StreamRequest:
			return []proto.Payload{&proto.StreamResponse{Name: new("stderr"), Data: new("oops")}, &proto.StreamResponse{ExitStatus: new(uint32(3))}}
		case *proto.ListRequest:
			return []proto.Payload{&proto.ListResponse{Handles: []string{"gone", "世界"}}}
		case *proto.InfoRequest:
			if r.GetHandle() != "gone" {
				return []proto.Payload{&proto.InfoResponse{State: new("active"), ContainerIp: new("10.254.0.2"), MemoryStat: &proto.InfoResponse_MemoryStat{
					TotalRss: new(uint64(3 << 20)), TotalInactiveFile: new(uint64(1 << 20)), HierarchicalMemoryLimit: new(uint64(1 << 30))}}}
			}
		}
		return echoing(request)
	}))
	typed(t, server, "run --handle a --script false", "").must(t, outcome{3, "", "oops"})
	typed(t, server, "ps", "").must(t, outcome{stdout: "" +
		"HANDLE   STATE    ADDRESS      PORTS   MEMORY   CPU     AGE\n" +
		"世界     active   10.254.0.2   -       2M/1G    0.00s   -\n"})
	if got := typed(t, server, "pause a", ""); got.status != 1 || !strings.Contains(got.stderr, `unsupported feature "pause"`) {
		t.Errorf("got %#v", got)
	}
}
