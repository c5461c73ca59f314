package confine_test

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/warden/warden/internal/confine"
	"github.com/warden/warden/internal/fault"
)

func makeTree(t *testing.T) string {
	dir := t.TempDir()
	script := `cd "$1"; mkdir etc; echo own >etc/passwd; mkfifo pipe; ln -s /etc absolute; ln -s etc relative; ln -s ../../../../../../etc up; ln -s loop loop`
	if out, err := exec.Command("sh", "-ec", script, "-", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func TestWhereLinksLead(t *testing.T) {
	dir := makeTree(t)
	top, err := os.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer top.Close()
	walks := map[string]func(string) (*os.File, error){
		"beneath": func(p string) (*os.File, error) { return confine.DirBeneath(top, p) },
		"trusted": func(p string) (*os.File, error) {
			return confine.HostDir(dir+"/"+p, func(uint32) bool { return false })
		},
		"distrust": func(p string) (*os.File, error) { return confine.HostDir(dir+"/"+p, func(uint32) bool { return true }) },
	}
	for _, c := range []struct {
		walk, path, want string
		err              error
	}{
		{"beneath", "relative", dir + "/etc", nil},
		{"beneath", "absolute", "", confine.ErrOutside},
		{"beneath", "up", "", confine.ErrOutside},
		{"trusted", "absolute", "/etc", nil},
		{"trusted", "loop", "", syscall.ELOOP},
		{"distrust", "relative", "", fault.Denied},
	} {
		opened, err := walks[c.walk](c.path)
		if !errors.Is(err, c.err) {
			t.Errorf("%s, %s: got %v, want %v", c.walk, c.path, err, c.err)
		} else if err == nil {
			got, _ := opened.Stat()
			if want, _ := os.Stat(c.want); !os.SameFile(got, want) {
				t.Errorf("%s, %s: did not lead to %s", c.walk, c.path, c.want)
			}
			_ = opened.Close()
		}
	}
}

func TestReadFile(t *testing.T) {
	dir := makeTree(t)
	if text, err := confine.ReadFile(dir, "/absolute/passwd", 4); string(text) != "own\n" {
		t.Errorf("got %q, %v", text, err)
	}
	for _, path := range []string{"etc/passwd", "pipe", "etc"} {
		if _, err := confine.ReadFile(dir, path, 3); err == nil {
			t.Errorf("%s was read", path)
		}
	}
}
