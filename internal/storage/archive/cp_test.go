package archive_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"testing"
	"testing/iotest"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/archive"
)

func TestCpRules(t *testing.T) {
	const tree = `mkdir -p src/bin src/empty dst; echo new >src/bin/tool; echo new >src/f; `
	for name, c := range map[string]struct {
		before, src, dst, after string
		refusal                 error // after one, nothing may have changed
	}{
		"a directory goes into one":       {src: "src", dst: "dst", after: `diff -r src dst/src`},
		"a directory takes a new name":    {src: "src", dst: "new", after: `diff -r src new`},
		"a slash asks for a directory":    {src: "src", dst: "new/", after: `diff -r src new/src`},
		"existing directories stay":       {before: `chmod 1777 dst; mkdir -m 700 dst/bin`, src: "src/", dst: "dst", after: `test "$(stat -c %a dst dst/bin | xargs)" = "1777 700"`},
		"a link to a directory is kept":   {before: `mkdir -p dst/usr/bin; ln -s usr/bin dst/bin`, src: "src/", dst: "dst", after: `test -L dst/bin; cmp src/f dst/usr/bin/tool`},
		"two names of one directory":      {before: `mkdir -p src/usr/bin/d src/bin/d dst/usr/bin; : >src/usr/bin/d/a; : >src/bin/d/b; ln -s usr/bin dst/bin`, src: "src/", dst: "dst", after: `test "$(ls -A dst/bin/ dst/bin/d | xargs)" = "dst/bin/: d tool dst/bin/d: a b"`},
		"a named link is followed":        {before: `echo old >dst/real; ln -s dst/real a; ln -s "$PWD/a" b`, src: "src/f", dst: "b", after: `test -L a -a -L b; cmp src/f dst/real`},
		"a named dangling link":           {before: `ln -s dst/real a`, src: "src/f", dst: "a", after: `test -L a; cmp src/f dst/real`},
		"a link in the tree is replaced":  {before: `echo old >real; ln -s ../real dst/f`, src: "src/", dst: "dst", after: `grep -q old real; cmp src/f dst/f`},
		"a link replaces a link":          {before: `ln -s empty src/now; mkdir dst/v1; ln -s v1 dst/now`, src: "src/", dst: "dst", after: `test "$(readlink dst/now)" = empty`},
		"a named pipe is written":         {before: `mkfifo pipe; (cat pipe >dst/f; mv dst/f got) >/dev/null 2>&1 &`, src: "src/f", dst: "pipe", after: `test -p pipe; timeout 60 sh -c 'until test -e got; do sleep 0.01; done'; cmp src/f got`},
		"pipes are copied":                {before: `mkfifo -m 640 src/pipe`, src: "src", dst: "new", after: `test "$(stat -c %A new/pipe)" = prw-r-----`},
		"any bytes make a name":           {before: `n=$(printf '\377\n%0200d' 0); echo x >"src/$n"; ln -s "$n" src/link`, src: "src", dst: "new", after: `diff -r src new`},
		"times are kept":                  {before: `ln -s f src/l; touch -h -d '2001-02-03 04:05:06.789' src/l src/f src/bin src`, src: "src", dst: "new", after: `test "$(stat -c %y new new/l new/f new/bin | uniq)" = "$(stat -c %y src)"`},
		"hard links become files":         {before: `ln src/f src/g`, src: "src", dst: "new", after: `test "$(stat -c %h new/g)" = 1`},
		"a read-only tree over itself":    {before: `chmod 555 src/bin; mkdir -m 555 dst/bin`, src: "src/", dst: "dst", after: `cmp src/f dst/bin/tool; test "$(stat -c %a dst/bin)" = 555`},
		"a large file":                    {before: `yes | head -c 2M >src/big; : >dst/big`, src: "src/", dst: "dst", after: `diff -r src dst`},
		"a file over a directory":         {before: `mkdir dst/f`, src: "src/", dst: "dst", refusal: fault.Invalid},
		"a file over a directory's link":  {before: `ln -s . dst/f`, src: "src/", dst: "dst", refusal: fault.Invalid},
		"a directory over a file":         {before: `: >dst/empty`, src: "src/", dst: "dst", refusal: fault.Invalid},
		"a directory over the named file": {before: `: >file`, src: "src", dst: "file", refusal: fault.Invalid},
		"a link out of the destination":   {before: `mkdir outside; ln -s ../outside dst/bin`, src: "src/", dst: "dst", refusal: fault.Denied},
		"a missing parent":                {src: "src", dst: "no/such", refusal: fault.NotFound},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			shell(t, dir, tree+c.before)
			defer shell(t, dir, "chmod -R u+w .")
			before := snapshot(t, dir)
			if err := copyTree(dir+"/"+c.src, dir+"/"+c.dst, archive.Options{Rename: true}); !errors.Is(err, c.refusal) {
				t.Fatalf("got %v, want %v", err, c.refusal)
			}
			if after := snapshot(t, dir); c.refusal != nil && !maps.Equal(after, before) {
				t.Errorf("the refused copy left %q", after)
			}
			shell(t, dir, c.after)
		})
	}
}

func TestAStreamCutAnywhereChangesNothing(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p dst/old; echo old >dst/file; echo old >dst/old/file")
	before := snapshot(t, dir)
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name} }
	tree := streamOf(t, file("file"), tar.Header{Typeflag: tar.TypeDir, Name: "old", Mode: 0o700}, file("old/file"), file("new/deep/file")).Bytes()
	lost := iotest.ErrReader(fmt.Errorf("lost the connection: %w", io.EOF))
	for dst, stream := range map[string][]byte{"/dst": tree, "/missing": tree, "/dst/file": streamOf(t, file("file")).Bytes()} {
		for size := 0; size < len(stream); size += 256 {
			for _, rules := range []archive.Rules{archive.Cp, archive.Rsync} {
				err := archive.Unpack(io.MultiReader(bytes.NewReader(stream[:size]), lost), dir+dst, archive.Options{Rules: rules})
				if after := snapshot(t, dir); !errors.Is(err, archive.ErrCutShort) || !maps.Equal(after, before) {
					t.Fatalf("%d bytes to %s gave %v and %q", size, dst, err, after)
				}
			}
		}
	}
}

func TestGzippedStreams(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir src; echo x >src/f; truncate -s 1M src/sparse; ln src/f src/g; tar czSf src.tgz src")
	stream, err := os.ReadFile(dir + "/src.tgz")
	if err != nil {
		t.Fatal(err)
	}
	if err := archive.Unpack(bytes.NewReader(stream), dir+"/good", archive.Options{}); err != nil {
		t.Fatal(err)
	}
	stream[len(stream)-5]++ // in the checksum
	if err := archive.Unpack(bytes.NewReader(stream), dir+"/bad", archive.Options{}); !errors.Is(err, fault.Invalid) {
		t.Errorf("got %v", err)
	}
	shell(t, dir, "diff -r src good/src; test good/src/f -ef good/src/g; test ! -e bad")
}

func TestHardLinksInAnExistingDirectory(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p src/new dst; yes | head -c 2M >src/a; ln src/a src/b; ln src/a src/new/c; echo old >dst/b")
	if err := copyTree(dir+"/src/", dir+"/dst", archive.Options{KeepOwners: true}); err != nil {
		t.Fatal(err)
	}
	shell(t, dir, `diff -r src dst; test "$(stat -c %h dst/b)" = 3`)
}

func TestFilesOfTheKernelHaveTheirContent(t *testing.T) {
	dir := t.TempDir()
	for _, src := range []string{"/proc/version", "/sys/devices/system/cpu/possible"} {
		if err := copyTree(src, dir+"/copy", archive.Options{}); err != nil {
			t.Fatal(err)
		}
		shell(t, dir, "test -s copy; cat "+src+" | cmp - copy")
	}
}
