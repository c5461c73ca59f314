package gateway

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/warden/warden/internal/fault"
)

// An Account is a line of the keys file. A customer may have several, so that a
// key can be replaced without a gap.
type Account struct {
	Name, Key string
	Quota     Quota
}

// A Quota bounds what one customer has and does.
type Quota struct {
	Sandboxes, Snapshots int
	// Rate is in requests a second. Concurrency counts open requests, and commands
	// that run on without one. Traffic to ports has the same again for itself.
	Rate, Concurrency int
}

var (
	// A customer's name is part of the names of its images.
	namePattern = regexp.MustCompile(`^[a-z0-9]+([._-][a-z0-9]+)*$`)
	keyPattern  = regexp.MustCompile(`^[!-~]{20,256}$`)
)

const (
	maxName  = 64
	nameRule = "use up to 64 lowercase letters and digits, with single dots, dashes or underscores between them"
)

func validName(name string) bool { return len(name) <= maxName && namePattern.MatchString(name) }

// ParseKeys reads lines of NAME KEY [QUOTA=N...]. No error quotes a field, since
// any of them may be a misplaced key.
func ParseKeys(text string, defaults Quota) ([]Account, error) {
	var accounts []Account
	lineOfKey, quotaOf := map[string]int{}, map[string]Quota{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		account, err := parseAccount(fields, defaults)
		if earlier, taken := lineOfKey[account.Key]; err == nil && taken {
			err = fmt.Errorf("line %d has the same key", earlier)
		}
		if quota, known := quotaOf[account.Name]; err == nil && known && quota != account.Quota {
			err = fault.New("an earlier line gives this customer other quotas", "give the same on each of its lines")
		}
		if err != nil {
			return nil, fault.Invalid.Errorf("line %d: %w", i+1, err)
		}
		lineOfKey[account.Key], quotaOf[account.Name] = i+1, account.Quota
		accounts = append(accounts, account)
	}
	return accounts, nil
}

func parseAccount(fields []string, quota Quota) (Account, error) {
	switch {
	case len(fields) < 2:
		return Account{}, fault.New("there is only one word", "write NAME KEY")
	case !validName(fields[0]):
		return Account{}, fault.New("the name is not valid", nameRule)
	case !keyPattern.MatchString(fields[1]):
		return Account{}, fault.New("the key does not have 20 to 256 ASCII characters", "make one with: echo e2b_$(openssl rand -hex 20)")
	}
	settings := map[string]*int{"sandboxes": &quota.Sandboxes, "snapshots": &quota.Snapshots, "rate": &quota.Rate, "concurrency": &quota.Concurrency}
	for i, field := range fields[2:] {
		if strings.HasPrefix(field, "#") {
			break
		}
		name, value, _ := strings.Cut(field, "=")
		n, err := strconv.ParseUint(value, 10, 24)
		if settings[name] == nil || err != nil {
			return Account{}, fault.Advise(fmt.Errorf("word %d is not a quota", i+3), "write sandboxes=N, snapshots=N, rate=N or concurrency=N")
		}
		*settings[name] = int(n)
	}
	return Account{fields[0], fields[1], quota}, nil
}
