//go:build !guest

package integration_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// Each command line is a mistake that users make, with the code and subject that
// it must get. Where no subject is given, any will do. $dir is an empty directory,
// $job is a running script, and $port is mapped to web.
var ordinaryRefusals = map[string]string{
	"info nope":                                    "not_found container",
	"create web":                                   "already_exists container",
	"create " + strings.Repeat("h", 2000):          "invalid",
	"create --rootfs $dir/nope":                    "not_found file",
	"create --rootfs /dev/null":                    "invalid",
	"create --rootfs oci:$dir/nope":                "not_found",
	"create --rootfs docker://UPPER::":             "invalid image",
	"create -v $dir/nope:/mnt":                     "not_found file",
	"create -v $dir:/":                             "invalid",
	"create -v $dir:/proc/x":                       "invalid",
	"create --network 192.0.2.1":                   "exhausted network",
	"create --network nonsense":                    "invalid",
	"create -p $port:80":                           "already_exists port",
	"create -l " + strings.Repeat("k", 300) + "=v": "invalid",
	"create --cpus -1":                             "invalid",
	"create --limits.bandwidth_burst 1":            "invalid",

	"run stopped true":                   "wrong_state container",
	"exec stopped true":                  "wrong_state container",
	"exec paused true":                   "wrong_state container",
	"pause stopped":                      "wrong_state container",
	"resume stopped":                     "wrong_state container",
	"net_in stopped":                     "wrong_state container",
	"copy_in stopped $dir /tmp":          "wrong_state container",
	"link web 99999":                     "not_found job",
	"attach web 99999":                   "not_found job",
	"signal web 99999 TERM":              "not_found job",
	"signal web $job 999":                "invalid",
	"exec web nope":                      "not_found program",
	"exec web /etc/passwd":               "denied program",
	"exec -w /nope web true":             "not_found file",
	"exec -u nope web true":              "not_found",
	"exec -e =x web true":                "invalid",
	"spawn web true --rlimits.nofile 1T": "invalid",
	"spawn web true --log_tag " + strings.Repeat("t", 300):   "invalid",
	"resize web $job --terminal.rows 1 --terminal.columns 1": "invalid",

	"net_in web --host_port 70000":                                    "invalid",
	"net_in web --container_port 70000":                               "invalid",
	"net_in paused --host_port $port":                                 "already_exists port",
	"net_in_remove web 1":                                             "not_found port",
	"net_out web":                                                     "invalid",
	"net_out web --network 192.0.2.300":                               "invalid",
	"net_out web --port_range 9:1":                                    "invalid",
	"net_out web --port_range x":                                      "invalid",
	"net_out web --port 70000":                                        "invalid",
	"net_out web --port 80 --protocol ALL":                            "invalid",
	"net_out web --network 192.0.2.1 --protocol ICMP --icmp_type 999": "invalid",

	"limit_memory web 1":           "invalid",
	"limit_cpu web --cores -1":     "invalid",
	"limit_cpu web --cores 0.0001": "invalid",
	"limit_pids web 1P":            "invalid",

	"cp web:nope $dir":                           "not_found file",
	"cp $dir/nope web:":                          "not_found file",
	"cp /etc/passwd web:/etc/":                   "denied file",
	"cp /etc/passwd web:no/such/dir/":            "not_found file",
	"cp /etc/passwd web:/etc/passwd/x":           "invalid file",
	"copy_in web $dir/nope /tmp":                 "not_found file",
	"copy_in web /etc/passwd /etc/":              "denied file",
	"copy_out web /nope $dir":                    "not_found file",
	"copy_out web /etc/passwd $dir/no/such/dir/": "not_found file",
	"copy_out web /etc/passwd $dir --owner nope": "invalid",

	"image remove nope":                              "not_found image",
	"image pull oci:$dir/nope":                       "not_found",
	"image pull oci:$dir":                            "not_found image",
	"image pull docker-archive:$dir/nope":            "not_found",
	"image pull docker-archive:/etc/passwd":          "invalid",
	"image pull docker://127.0.0.1:1/app":            "unavailable",
	"app stop nope":                                  "not_found",
	"app start --name a $dir/nope":                   "not_found",
	"app start --name a /etc/passwd":                 "invalid",
	"app start --name a -e PORT=1 $dir":              "invalid",
	"app logs nope":                                  "not_found",
	"fleet certs /proc/nope 192.0.2.1":               "not_found",
	"--fleet http://127.0.0.1:1 --tls-dir $dir list": "not_found",
	"create --memory 1":                              "invalid",
	"create -p 1:1 -p 1:2":                           "already_exists port",
	"get_files web /proc/1/mem":                      "denied",
	"fleet status":                                   "invalid",
}

func TestOrdinaryRefusalsAreClassified(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c, ctx := h.Client(), h.Context()
	web := h.Create(&proto.CreateRequest{Handle: new("web")})
	mustDo(t, c.Stop(ctx, &proto.StopRequest{Handle: &h.Create(&proto.CreateRequest{Handle: new("stopped")}).Handle}))
	mustDo(t, c.Pause(ctx, h.Create(&proto.CreateRequest{Handle: new("paused")}).Handle))

	t.Run("command lines", func(t *testing.T) {
		port, _ := web.For(t).NetIn()
		values := strings.NewReplacer("$dir", harness.TempDir(t), "$port", fmt.Sprint(port), "$job", fmt.Sprint(web.For(t).Spawn("sleep 1000")))
		for line, want := range ordinaryRefusals {
			result := h.For(t).Ctl(strings.Fields("--json " + values.Replace(line))...)
			var got struct {
				Error struct{ Code, Subject, Message string }
			}
			err := json.Unmarshal([]byte(result.Stderr), &got)
			if err != nil || result.Status == 0 || !strings.HasPrefix(got.Error.Code+" "+got.Error.Subject, want) {
				t.Errorf("%.80s: want %s, got %.300v", line, want, result)
			}
		}
	})

	t.Run("a bad tar stream", func(t *testing.T) {
		err := c.PutFiles(ctx, &proto.PutFilesRequest{Handle: new("web"), Path: new(".")}, strings.NewReader(strings.Repeat("x", 1024)))
		if !errors.Is(err, client.ErrInvalid) {
			t.Errorf("got %#v", err)
		}
	})

}
