package gateway

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/warden/warden/internal/fault"
)

// envdPort stands for the API inside a sandbox. Nothing listens there.
const envdPort = 49983

// A target is a port of a sandbox. Its id is empty if a request names none.
type target struct {
	id   string
	port uint16
}

// hostPattern takes any domain, so that one gateway can have several.
var hostPattern = regexp.MustCompile(`^([0-9]{1,5})-([a-z0-9]{` + strconv.Itoa(idLength) + `})\.`)

// parseTarget reads the host name PORT-ID.DOMAIN, or else the SDKs' headers.
func parseTarget(host string, header http.Header) (target, error) {
	id, port := header.Get("E2b-Sandbox-Id"), cmp.Or(header.Get("E2b-Sandbox-Port"), strconv.Itoa(envdPort))
	if match := hostPattern.FindStringSubmatch(strings.ToLower(host)); match != nil {
		port, id = match[1], match[2]
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return target{}, fault.Invalid.Errorf("%.16q is not a port", port)
	}
	return target{id, uint16(number)}, nil
}
