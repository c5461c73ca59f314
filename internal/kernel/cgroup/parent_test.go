package cgroup

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/testing/testhost"
)

// dirsNamed searches every hierarchy, without asking the code under test.
func dirsNamed(name string) (found []string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == name {
			found = append(found, path)
		}
		return nil
	})
	return found
}

func TestStoredGroupCoversWhatLibcontainerMakes(t *testing.T) {
	made := newGroup(t)
	id := filepath.Base(made.Path)
	record, err := json.Marshal(made)
	must(t, err)
	var g Group
	must(t, json.Unmarshal(record, &g))
	must(t, g.Validate(id))
	if !g.Exists() || len(dirsNamed(id)) == 0 {
		t.Fatal("the group does not exist")
	}
	start(t, g, "sleep 1000")
	must(t, g.Freeze(patient(t)))

	for range 2 {
		must(t, g.Remove(patient(t)))
	}
	if left := dirsNamed(id); g.Exists() || len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	must(t, g.Kill(patient(t), 0))
}

func TestValidateRefusesAnotherCgroup(t *testing.T) {
	for _, dir := range []string{"", root, root + "/other", "/etc/abc", root + "/../../../etc/abc", "abc"} {
		if g := (Group{Path: "/warden/abc", Dirs: map[string]string{unified: dir}}); g.Validate("abc") == nil {
			t.Errorf("accepted %q", dir)
		}
	}
	if (Group{}).Validate("abc") == nil {
		t.Error("accepted an empty group")
	}
}

func TestCloseRemovesOnlyWhatPrepareMade(t *testing.T) {
	foreign := newGroup(t)
	open := func() *Parent {
		p, err := OpenParent(foreign.Path+"/made-outer/made-inner", "")
		must(t, err)
		return p
	}
	first := open()
	if found := dirsNamed("made-outer"); len(found) > 0 {
		t.Fatalf("OpenParent made %v", found)
	}
	must(t, first.Prepare())
	g := newGroupIn(t, first)
	first.Close()
	if !g.Exists() {
		t.Fatal("Close removed a container's group")
	}

	restarted := open()
	must(t, restarted.Prepare())
	must(t, g.Remove(patient(t)))
	restarted.Close()
	if left := dirsNamed("made-outer"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	for _, dir := range foreign.Dirs {
		if _, err := os.Stat(dir); err != nil {
			t.Errorf("removed another's cgroup: %v", err)
		}
	}
}

func TestParentWithProcesses(t *testing.T) {
	busy := newGroup(t)
	start(t, busy, "sleep 1000")
	p, err := OpenParent(busy.Path, "")
	must(t, err)
	err = p.Prepare()
	if !testhost.Unified() {
		must(t, err)
	} else if err == nil || !strings.Contains(err.Error(), "holds processes") || fault.Advice(err) == "" {
		t.Errorf("got %v, want a refusal with advice", err)
	}
}

func TestParentCannotClimb(t *testing.T) {
	for _, path := range []string{"..", "a/../../b", "/..", ".", "./"} {
		if _, err := OpenParent(path, ""); err == nil {
			t.Errorf("accepted %q", path)
		}
	}
}
