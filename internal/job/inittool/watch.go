package inittool

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const watchedEvents = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

type watcher struct {
	*session
	inotify   int
	root      string
	recursive bool
	// dirs has the name of each watched directory, relative to root.
	dirs map[int32]string
}

func (s *session) watch(args []string) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("inotify_init", err)
	}
	w := &watcher{session: s, inotify: fd, root: resolve(args[0]), recursive: args[1] == "true", dirs: map[int32]string{}}
	if err := w.add(".", false); err != nil {
		return err
	}
	s.emit(&Watching{})
	buffer := make([]byte, 64<<10)
	for {
		if err := s.out.Flush(); err != nil {
			return err
		}
		n, err := unix.Read(fd, buffer)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("read inotify", err)
		}
		for events := buffer[:max(n, 0)]; len(events) > 0; {
			number := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
			end := unix.SizeofInotifyEvent + number(3)
			if err := w.handle(int32(number(0)), number(1), unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])); err != nil {
				return err
			}
			events = events[end:]
		}
	}
}

// add watches a directory, and those beneath it if the watch is recursive. A new
// directory can fill before its watch stands, so what it holds is reported too.
func (w *watcher) add(name string, isNew bool) error {
	path := filepath.Join(w.root, name)
	id, err := unix.InotifyAddWatch(w.inotify, path, watchedEvents)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return pathError("watch", path, errors.New("too many directories are being watched"))
	case err != nil && name == ".":
		return pathError("watch", path, err)
	case err != nil:
		return nil // It is gone already, or closed to this user.
	}
	w.dirs[int32(id)] = name
	if !w.recursive {
		return nil
	}
	children, _ := os.ReadDir(path) // As above.
	for _, child := range children {
		childName := filepath.Join(name, child.Name())
		if isNew {
			w.report(Created, childName)
		}
		if child.IsDir() {
			if err := w.add(childName, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

// drop stops watching a directory that has moved, perhaps out of the tree.
func (w *watcher) drop(name string) {
	for id, dir := range w.dirs {
		if dir == name || strings.HasPrefix(dir, name+"/") {
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(id)) // fails if it is gone anyway
			delete(w.dirs, id)
		}
	}
}

func (w *watcher) handle(id int32, mask uint32, child string) error {
	if mask&unix.IN_Q_OVERFLOW != 0 {
		return pathError("watch", w.root, errors.New("changes came faster than they were read, and some were lost"))
	}
	dir, watched := w.dirs[id]
	name, isDir := filepath.Join(dir, child), mask&unix.IN_ISDIR != 0
	switch {
	case !watched:
	case dir == "." && mask&(unix.IN_DELETE_SELF|unix.IN_MOVE_SELF) != 0:
		return pathError("watch", w.root, unix.ENOENT)
	case mask&unix.IN_IGNORED != 0:
		delete(w.dirs, id)
	case child == "": // The directory's parent reports it.
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		w.report(Created, name)
		if isDir && w.recursive {
			return w.add(name, true)
		}
	case mask&unix.IN_MOVED_FROM != 0:
		w.emit(&Change{Kind: Renamed, Name: name})
		if isDir {
			w.drop(name)
		}
	case mask&unix.IN_DELETE != 0:
		w.emit(&Change{Kind: Removed, Name: name})
	case mask&unix.IN_MODIFY != 0:
		w.report(Written, name)
	case mask&unix.IN_ATTRIB != 0:
		w.report(ModeChanged, name)
	}
	return nil
}

func (w *watcher) report(kind ChangeKind, name string) {
	entry, _ := w.describe(filepath.Join(w.root, name)) // It may be gone already.
	w.emit(&Change{Kind: kind, Name: name, Entry: entry})
}
