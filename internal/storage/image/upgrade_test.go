package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/warden/warden/internal/fault"
)

// firstReleaseStore returns a store as release c44dd90 left it after one pull.
// That release named layers by their own digests, and unpacked each by itself:
// here the second has a directory bin that hides the first one's link.
func firstReleaseStore(t *testing.T) (dir, ref string) {
	dir = t.TempDir()
	img := imageOf(tarOf(file("usr/sh"), symlink("bin", "usr")), files("bin/tool"))
	ref = publish(t, t.TempDir(), img)
	ids := must(img.ConfigFile()).RootFS.DiffIDs
	for name, content := range map[string]string{
		"layers/" + ids[0].Hex + "/fs/usr/sh":   "usr/sh",
		"layers/" + ids[0].Hex + "/layer.json":  `{"size":6,"opaque":false}`,
		"layers/" + ids[1].Hex + "/fs/bin/tool": "bin/tool",
		"layers/" + ids[1].Hex + "/layer.json":  `{"size":8,"opaque":false}`,
		"index.json": fmt.Sprintf(`{"names":{"%[1]s:":{"reference":%[1]q,"digest":%[2]q,"pulled_at":"2026-12-25T12:00:00Z"}},`+
			`"images":{%[2]q:{"layers":[%[3]q,%[4]q],"env":["A=b"],"dir":"/srv","size":14,"pulled_at":"2026-12-25T12:00:00Z"}}}`,
			ref, must(img.Digest()), ids[0].Hex, ids[1].Hex),
	} {
		must(0, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		must(0, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
	}
	must(0, os.Symlink("usr", dir+"/layers/"+ids[0].Hex+"/fs/bin"))
	return dir, ref
}

// rewriteAsFirstRelease drops from the index what that release does not know, as its writes do.
func rewriteAsFirstRelease(dir string) {
	var x struct {
		Names  json.RawMessage `json:"names"`
		Images map[string]struct {
			Layers   []string `json:"layers"`
			Env      []string `json:"env"`
			Dir      string   `json:"dir"`
			Size     uint64   `json:"size"`
			PulledAt string   `json:"pulled_at"`
		} `json:"images"`
	}
	must(0, json.Unmarshal(must(os.ReadFile(dir+"/index.json")), &x))
	must(0, os.WriteFile(dir+"/index.json", must(json.Marshal(x)), 0o600))
}

func restart(dir string) *Store {
	s := Open(dir)
	must(0, s.Sweep())
	return s
}

func TestPullingAgainRepairsAnOldImageBesideItsContainers(t *testing.T) {
	const wrong, right = "bin/tool usr/sh", "bin usr/sh usr/tool"
	dir, ref := firstReleaseStore(t)
	s := restart(dir)
	old, _, err := s.Acquire(t.Context(), ref)
	if err != nil || mounted(t, old) != wrong || old.WorkingDir != "/srv" || len(old.Env) != 1 {
		t.Fatalf("the old image is %+v (%v)", old, err)
	}
	if err := old.CheckConfig(); fault.ClassOf(err) != wrongState || fault.Advice(err) == "" {
		t.Errorf("CheckConfig gives %v", err)
	}
	repaired := must(s.Pull(t.Context(), ref, nil))
	if mounted(t, repaired) != right || repaired.CheckConfig() != nil || mounted(t, old) != wrong {
		t.Fatalf("the repaired image holds %s and the old one %s", mounted(t, repaired), mounted(t, old))
	}

	rewriteAsFirstRelease(dir) // A rollback and a second upgrade lose no layer.
	s = restart(dir)
	retained, releaseOld, err := s.Retain(old.Digest, old.Layers)
	if err != nil || mounted(t, retained) != wrong || len(must(s.List())) != 1 {
		t.Fatalf("Retain gives %+v, %v", retained, err)
	}
	if err := s.Remove(ref); !errors.Is(err, ErrInUse) {
		t.Errorf("Remove gives %v", err)
	}
	again := must(s.Pull(t.Context(), ref, func(p Progress) {
		if !p.Cached {
			t.Errorf("%s is unpacked again", p.Layer)
		}
	}))
	current, _, err := s.Retain(again.Digest, again.Layers)
	if err != nil || mounted(t, current) != right || current.CheckConfig() != nil || storedLayers(s) != 4 {
		t.Fatalf("Retain gives %+v, %v", current, err)
	}
	releaseOld()
	if mounted(t, current) != right || storedLayers(s) != 2 {
		t.Errorf("%d layers are left", storedLayers(s))
	}
}

func TestPullingAgainDeletesOldLayersThatNothingUses(t *testing.T) {
	dir, ref := firstReleaseStore(t)
	s := restart(dir)
	must(s.Pull(t.Context(), ref, nil))
	if storedLayers(s) != 2 {
		t.Errorf("%d layers are left", storedLayers(s))
	}
}

func TestLayersThatNoImageNamesAreNotTrustedAfterARestart(t *testing.T) {
	dir, ref := t.TempDir(), publish(t, t.TempDir(), imageOf(files("a")))
	img := must(Open(dir).Pull(t.Context(), ref, nil))
	// The power went after the layer's rename and before its sync.
	must(0, errors.Join(os.Remove(img.Layers[0]+"/a"), os.Remove(dir+"/index.json")))
	if got := mounted(t, must(restart(dir).Pull(t.Context(), ref, nil))); got != "a" {
		t.Errorf("the image holds %q", got)
	}
}
