// Package handles names the containers of an app's instances.
package handles

import (
	"fmt"
	"regexp"
	"strconv"
)

var pattern = regexp.MustCompile(`^(.+)-([0-9]+)(-g[0-9]+)?$`)

// Of returns NAME-INDEX for the first generation. Later ones have a suffix, because
// an instance starts while the one that it replaces still has its handle.
func Of(name string, index, generation int) string {
	if generation <= 1 {
		return fmt.Sprintf("%s-%d", name, index)
	}
	return fmt.Sprintf("%s-%d-g%d", name, index, generation)
}

// Parse is the inverse of Of.
func Parse(handle string) (name string, index int, ok bool) {
	parts := pattern.FindStringSubmatch(handle)
	if parts == nil {
		return "", 0, false
	}
	index, err := strconv.Atoi(parts[2])
	return parts[1], index, err == nil
}
