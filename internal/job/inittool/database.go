package inittool

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
)

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"

	maxDatabase = 4 << 20
)

// The columns of passwd. The first three are also those of group.
const (
	nameColumn = iota
	_
	idColumn
	groupColumn
	_
	homeColumn
	shellColumn

	membersColumn = 3
)

// A database is /etc/passwd or /etc/group, which is read on first use. One that
// cannot be read is empty.
type database struct {
	path    string
	loaded  bool
	entries [][]string
	// unfinished means that the last line lacks its end.
	unfinished bool
}

func (d *database) all() [][]string {
	if d.loaded {
		return d.entries
	}
	d.loaded = true
	file, err := openRegular(d.path, os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxDatabase))
	for line := range strings.Lines(string(text)) {
		d.unfinished = !strings.HasSuffix(line, "\n")
		entry := make([]string, shellColumn+1)
		if copy(entry, strings.Split(strings.TrimRight(line, "\r\n"), ":")) > idColumn {
			d.entries = append(d.entries, entry)
		}
	}
	return d.entries
}

// find returns the first entry that has a value in a column, or nil.
func (d *database) find(column int, value string) []string {
	for _, entry := range d.all() {
		if entry[column] == value {
			return entry
		}
	}
	return nil
}

// name returns the name of an id, or else the number.
func (d *database) name(id uint32) string {
	if entry := d.find(idColumn, decimal(id)); entry != nil {
		return entry[nameColumn]
	}
	return decimal(id)
}

func (d *database) add(entry ...string) error {
	line := strings.Join(entry, ":") + "\n"
	if d.unfinished {
		line = "\n" + line
	}
	file, err := openRegular(d.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}

// idsOf returns the user and the group of an entry of passwd.
func idsOf(entry []string) (uid, gid int, err error) {
	uid, uidErr := strconv.Atoi(entry[idColumn])
	gid, gidErr := strconv.Atoi(entry[groupColumn])
	if uidErr != nil || gidErr != nil || uid < 0 || gid < 0 {
		return 0, 0, errors.New("the entry of " + entry[nameColumn] + " in " + passwdFile + " is malformed")
	}
	return uid, gid, nil
}
