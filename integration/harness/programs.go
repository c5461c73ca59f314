package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Checkout returns the directory of the go.mod above the working directory.
func Checkout() string { return checkout() }

var checkout = sync.OnceValue(func() string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return start
})

// Binary returns the path of one of the programs in cmd/.
func Binary(name string) string { return filepath.Join(os.TempDir(), "bin", name) }

// installPrograms gives this run a copy of the programs, which all users can
// run and no later build disturbs. They come from WARDEN_TEST_BIN, if it is set.
func installPrograms(scratch string) error {
	bin := filepath.Join(scratch, "bin")
	if dir := os.Getenv("WARDEN_TEST_BIN"); dir != "" {
		return copyPrograms(dir, bin)
	}

	// Runs share one directory, where go build skips what is up to date.
	dir := filepath.Join(Checkout(), ".cache", "programs")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", dir, err)
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-o", dir+"/", "./cmd/...")
	build.Dir = Checkout()
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs (or name their directory in WARDEN_TEST_BIN): %w\n%s", err, output)
	}
	return copyPrograms(dir, bin)
}

func copyPrograms(from, to string) error {
	programs, _ := filepath.Glob(filepath.Join(from, "warden*"))
	if len(programs) == 0 {
		return errors.New("no programs in " + from)
	}
	if err := os.Mkdir(to, 0o755); err != nil {
		return err
	}
	for _, program := range programs {
		if err := copyExecutable(program, filepath.Join(to, filepath.Base(program))); err != nil {
			return err
		}
	}
	return nil
}

func copyExecutable(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeExecutable(to, content)
}

// writeExecutable keeps other goroutines from forking while the file is open:
// a child that held the descriptor would make exec fail with ETXTBSY.
func writeExecutable(path string, content []byte) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, content, 0o755)
}
