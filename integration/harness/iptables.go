package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A Backend is a variant of iptables.
type Backend string

// The back ends. WARDEN_TEST_IPTABLES names the default, which otherwise is NFT.
const (
	NFT    Backend = "nft"
	Legacy Backend = "legacy"
)

func defaultBackend() Backend { return cmp.Or(Backend(os.Getenv("WARDEN_TEST_IPTABLES")), NFT) }

// Iptables selects a new host's back end.
func Iptables(backend Backend) Option { return func(m *machine) { m.iptables = backend } }

// foreignRules belong to someone else and must survive. They match no traffic.
const foreignRules = `*filter
:foreign - [0:0]
-A INPUT -s 192.0.2.77/32 -j foreign
-A FORWARD -s 192.0.2.77/32 -j foreign
-A foreign -p tcp -m tcp --dport 7 -j DROP
COMMIT
*nat
-A PREROUTING -s 192.0.2.77/32 -j RETURN
-A POSTROUTING -s 192.0.2.77/32 -j RETURN
COMMIT
`

// toolDir leads the test's PATH on this host, and serverToolDir the server's.
func (h *Host) toolDir() string       { return filepath.Join(h.Dir, "sbin") }
func (h *Host) serverToolDir() string { return filepath.Join(h.Dir, "server-sbin") }

func (h *Host) installIptables() error {
	multi := fmt.Sprintf("xtables-%s-multi", h.iptables)
	program, err := exec.LookPath(multi)
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/" + multi); err != nil {
			return fmt.Errorf("install iptables: %w", err)
		}
	}
	for _, dir := range []string{h.toolDir(), h.serverToolDir()} {
		err = errors.Join(err, os.Mkdir(dir, 0o755))
		for _, name := range []string{"iptables", "iptables-save", "iptables-restore"} {
			err = errors.Join(err, os.Symlink(program, filepath.Join(dir, name)))
		}
	}
	if err != nil {
		return err
	}
	_, err = h.runTool("iptables-restore", foreignRules)
	return err
}

// runTool has a deadline of its own, because it also runs after the test.
func (h *Host) runTool(name, input string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience())
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, filepath.Join(h.toolDir(), name))
	if input != "" {
		cmd.Args, cmd.Stdin = append(cmd.Args, "--wait"), strings.NewReader(input)
	}
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := h.Do(cmd.Run); err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, &stderr)
	}
	return stdout.String(), nil
}

// Rules returns the output of iptables-save.
func (h *Host) Rules() string {
	h.t.Helper()
	rules, err := h.runTool("iptables-save", "")
	must(h.t, err)
	return rules
}

// ReloadFirewall does what a firewall manager does: it replaces all rules and
// chains with its own, which are the foreign ones.
func (h *Host) ReloadFirewall() {
	h.t.Helper()
	_, err := h.runTool("iptables-restore", foreignRules+"*mangle\nCOMMIT\n*raw\nCOMMIT\n")
	must(h.t, err)
}

// Shim makes the server, running or not, execute a shell script in place of
// iptables, iptables-save or iptables-restore, until undo is called or the test
// ends. In the script, $REAL is the program that it replaces.
func (h *Host) Shim(name, script string) (undo func()) {
	h.t.Helper()
	genuine, path := filepath.Join(h.toolDir(), name), filepath.Join(h.serverToolDir(), name)
	must(h.t, writeExecutable(path+".new", fmt.Appendf(nil, "#!/bin/sh\nREAL=%s\n%s\n", genuine, script)))
	must(h.t, os.Rename(path+".new", path))
	undo = func() {
		if err := errors.Join(os.Symlink(genuine, path+".new"), os.Rename(path+".new", path)); err != nil {
			h.t.Errorf("restore %s: %v", name, err)
		}
	}
	h.t.Cleanup(undo)
	return undo
}
