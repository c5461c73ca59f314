package depot_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/image"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *depot.Depot {
	t.Helper()
	d, err := depot.Open(path)
	check(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// openFormat opens a copy of the depot that is kept for a format. Those depots never change.
func openFormat(t testing.TB, format int) (*depot.Depot, []depot.Entry) {
	t.Helper()
	path := t.TempDir()
	check(t, os.CopyFS(path, os.DirFS(fmt.Sprintf("testdata/format-%d", format))))
	d := open(t, path)
	entries, err := d.Scan()
	check(t, err)
	return d, entries
}

func TestEveryFormatOpens(t *testing.T) {
	for format := 1; format <= depot.Format; format++ {
		d, entries := openFormat(t, format)
		if used, _ := d.Features(); !feature.Stored(feature.All()).Unsupported(used).IsEmpty() {
			t.Errorf("format %d: this build lacks some of %v", format, used)
		}
		for _, entry := range entries {
			if entry.Damage != nil || entry.Allocation == nil {
				t.Errorf("format %d: %s: %v", format, entry.Dir, entry.Damage)
			}
		}
	}
}

func TestFormat1(t *testing.T) {
	d, entries := openFormat(t, 1)
	if len(entries) != 3 || entries[1].Snapshot != nil {
		t.Fatalf("want two containers around a warm one, got %v", entries)
	}
	web, old := entries[0].Snapshot, entries[2].Snapshot
	// An unknown key would survive a rewrite too, so each field is read as well.
	got := fmt.Sprintf("%q %d %s %s %q %d %v %v %v %v %v %v %v %v %v %v", web.Handle, web.CreatedAt, web.RootfsName, web.State, web.Events,
		*web.GraceTime, web.Limits.Memory, web.Limits.Shares, web.Limits.Cores, *web.Limits.Pids, web.Limits.Disk, web.Limits.Bandwidth,
		len(web.Mappings), web.Mappings[1].Container, web.Egress[0].Last, web.Labels)
	want := `"web \xff\n" 1798200000 oci:/srv/images/web paused ["command exceeded maximum output"] 300 268435456 256 1.5 0 ` +
		`{1024 1073741824 10 200000} {1000000 2000000} 2 5353 198.51.100.255 [{app shop}]`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if old.Allocation.ID != "2bbbbbbbbbb" || old.GraceTime != nil || old.State != depot.Stopped {
		t.Errorf("the renamed container is %+v", old)
	}
	for _, entry := range []depot.Entry{entries[0], entries[2]} {
		path := filepath.Join(entry.Dir, "snapshot.json")
		before := readJSON(t, path)
		check(t, d.Save(entry.Dir, entry.Snapshot))
		if after := readJSON(t, path); !reflect.DeepEqual(before, after) {
			t.Errorf("a rewrite turned\n%v\ninto\n%v", before, after)
		}
	}

	if running := supervisor.Peek(entries[0].Dir); !slices.Equal(running, []uint32{8}) {
		t.Errorf("the running jobs are %v", running)
	}
	images, err := image.Open(d.Private("images")).List()
	if check(t, err); len(images) != 1 || images[0].Digest != web.Allocation.Image || images[0].WorkingDir != "/srv" {
		t.Errorf("the images are %+v", images)
	}
	ids, err := d.JobIDs()
	check(t, err)
	if next, err := ids.Next(); next != 1001 {
		t.Errorf("the next job is %d, %v", next, err)
	}
}

func readJSON(t *testing.T, path string) (value map[string]any) {
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, json.Unmarshal(data, &value))
	return value
}
