package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"unsafe"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// revisions tells, without running a program, whether the rules have changed.
type revisions interface {
	// current returns a number that differs when the rules do.
	current() (uint32, error)
	// after returns the number that follows from committing so many tables. It
	// reports false if that cannot be foreseen.
	after(revision uint32, commits int) (uint32, bool)
	close()
}

func openRevisions(legacy bool) (revisions, error) {
	if legacy {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		return &checksums{fd: fd}, err
	}
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_NETFILTER)
	return generations{&nl.SocketHandle{Socket: socket}}, err
}

// generations reads the counter that nf_tables raises with each commit.
type generations struct{ socket *nl.SocketHandle }

func (g generations) current() (uint32, error) {
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: g.socket}
	req.AddData(&nl.Nfgenmsg{})
	replies, err := req.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return 0, fmt.Errorf("read the nf_tables generation: %w", err)
	}
	for _, reply := range replies {
		attrs, _ := nl.ParseRouteAttrAsMap(reply[nl.SizeofNfgenmsg:])
		if id := attrs[unix.NFTA_GEN_ID].Value; len(id) == 4 {
			return binary.BigEndian.Uint32(id), nil
		}
	}
	return 0, errors.New("read the nf_tables generation: the reply lacks it")
}

func (generations) after(revision uint32, commits int) (uint32, bool) {
	return revision + uint32(commits), true
}

func (g generations) close() { g.socket.Close() }

// checksums sums up the legacy tables, which keep no such counter.
type checksums struct {
	fd     int
	buffer []byte
}

// From linux/netfilter_ipv4/ip_tables.h.
const (
	iptGetInfo    = 64
	iptGetEntries = 65

	tableNameSize   = 32
	infoSize        = 84 // of struct ipt_getinfo
	infoTableSize   = 80 // its member size
	entriesStart    = 40 // ipt_get_entries.entrytable
	entryNextOffset = 90 // ipt_entry.next_offset
	entryCounters   = 96 // ipt_entry.counters, its last member
	entrySize       = 112
)

func (c *checksums) current() (sum uint32, err error) {
	for _, table := range usedTables {
		entries, err := c.entries(table)
		if err != nil {
			return 0, fmt.Errorf("read the %s table: %w", table, err)
		}
		for len(entries) >= entrySize {
			size := min(max(int(binary.NativeEndian.Uint16(entries[entryNextOffset:])), entrySize), len(entries))
			clear(entries[entryCounters:entrySize])
			sum = crc32.Update(sum, crc32.IEEETable, entries[:size])
			entries = entries[size:]
		}
	}
	return sum, nil
}

func (c *checksums) entries(table string) ([]byte, error) {
	info := make([]byte, infoSize)
	copy(info, table)
	if err := c.get(iptGetInfo, info); err != nil {
		return nil, err
	}
	size := binary.NativeEndian.Uint32(info[infoTableSize:])
	c.buffer = append(c.buffer[:0], make([]byte, entriesStart+size)...)
	copy(c.buffer, table)
	binary.NativeEndian.PutUint32(c.buffer[tableNameSize:], size)
	return c.buffer[entriesStart:], c.get(iptGetEntries, c.buffer)
}

// get is getsockopt with a buffer that carries the question too.
func (c *checksums) get(option uintptr, buffer []byte) error {
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(c.fd), unix.IPPROTO_IP, option,
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func (*checksums) after(uint32, int) (uint32, bool) { return 0, false }

func (c *checksums) close() { _ = unix.Close(c.fd) }
