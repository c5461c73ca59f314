package depot_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/storage/depot"
)

// FuzzParseSnapshot checks that whatever is accepted is safe to act on, and
// comes back the same after a rewrite.
func FuzzParseSnapshot(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*/*/snapshot.json")
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(f, err)
		f.Add(data)
		f.Add(data[:len(data)/2])
		f.Add(bytes.Replace(data, []byte(`"state"`), []byte(`"later": [1], "STATE": "active", "state"`), 1))
	}
	f.Add([]byte("null"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := depot.ParseSnapshot(data)
		if err != nil {
			return
		}
		for _, dir := range s.Allocation.Cgroup.Dirs {
			if !strings.HasPrefix(dir, "/sys/fs/cgroup/") || !strings.HasSuffix(dir, "/"+s.Allocation.ID) || strings.Contains(dir, "/../") {
				t.Fatalf("container %q is in cgroup %q", s.Allocation.ID, dir)
			}
		}
		first, err := s.Marshal()
		check(t, err)
		again, err := depot.ParseSnapshot(first)
		check(t, err)
		if second, err := again.Marshal(); err != nil || !bytes.Equal(first, second) {
			t.Fatalf("%s\nbecame\n%s (%v)", first, second, err)
		}
	})
}

func TestTextHoldsAnyBytes(t *testing.T) {
	_, entries := openFormat(t, 1)
	rapid.Check(t, func(t *rapid.T) {
		s := *entries[0].Snapshot
		s.Handle = depot.Text(rapid.SliceOfN(rapid.Byte(), 1, 40).Draw(t, "handle"))
		data, _ := s.Marshal()
		if got, err := depot.ParseSnapshot(data); err != nil || got.Handle != s.Handle {
			t.Fatalf("%q came back from %s with error %v", s.Handle, data, err)
		}
	})
}

func TestJobIDsRiseAcrossRestarts(t *testing.T) {
	d := open(t, t.TempDir())
	check(t, d.Prepare())
	var last uint32
	for _, count := range []int{1, 0, 999, 1000, 1001, 1} {
		ids, err := d.JobIDs()
		check(t, err)
		for range count {
			id, err := ids.Next()
			if err != nil || id <= last {
				t.Fatalf("%d came after %d (%v)", id, last, err)
			}
			last = id
		}
	}
}

func TestPrepareClearsHalfWrittenFeatures(t *testing.T) {
	path := t.TempDir()
	staged := filepath.Join(path, "features.json.new")
	check(t, os.WriteFile(staged, []byte(`{"incom`), 0o600))
	d := open(t, path)
	if _, err := os.Stat(staged); err != nil {
		t.Errorf("Open changed a depot that may be read-only: %v", err)
	}
	check(t, d.Prepare())
	if _, err := os.Stat(staged); !os.IsNotExist(err) {
		t.Errorf("the file is still there: %v", err)
	}
}

func TestFeaturesFileAsPeopleSaveIt(t *testing.T) {
	for text, wantErr := range map[string]string{
		"\ufeff{\r\n\"incompat\": {\"1\": \"base\"}\r\n}\r\n\r\n": "",
		``:                              "unexpected end",
		`{}`:                            `no "incompat"`,
		`{"incompat": {"64": "large"}}`: "want 1 to 63",
	} {
		path := t.TempDir()
		check(t, os.WriteFile(filepath.Join(path, "features.json"), []byte(text), 0o644))
		d, err := depot.Open(path)
		switch {
		case err == nil && wantErr == "":
			if used, _ := d.Features(); !used.Incompat.Has(1) {
				t.Errorf("%q gave %v", text, used)
			}
			check(t, d.Close())
		case err == nil || wantErr == "" || !strings.Contains(err.Error(), wantErr) || !strings.Contains(err.Error(), "features.json"):
			t.Errorf("%q gave error %v, want %q", text, err, wantErr)
		}
	}
}
