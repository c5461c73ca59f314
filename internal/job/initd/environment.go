package initd

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// scriptEnvironment returns the variables that the original gives a script.
func scriptEnvironment(user account, lang string) []string {
	path := "/bin:/usr/bin"
	if user.uid == 0 {
		path = "/sbin:/bin:/usr/sbin:/usr/bin"
	}
	return append(user.environment(), "PATH="+path+nul, "LANG="+lang+nul)
}

// processEnvironment returns the defaults of a process. The server sends PATH as
// well, but one that has been rolled back does not.
func processEnvironment(user account, isService bool) []string {
	var host unix.Utsname
	_ = unix.Uname(&host) // fails only for a bad address
	env := append(user.environment(), "HOSTNAME="+unix.ByteSliceToString(host.Nodename[:])+nul, "PATH="+initwire.ProcessPath+nul)
	if isService && user.uid == 0 {
		// An image's entrypoint often drops root with gosu, which would leave this false.
		env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "USER=") })
	}
	// Programs warn of a locale that is not installed. Where this one is missing
	// there is no LANG, which musl takes to mean UTF-8 anyway.
	for _, locale := range []string{"/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"} {
		if unix.Access(locale, unix.F_OK) == nil {
			return append(env, "LANG=C.UTF-8"+nul)
		}
	}
	return env
}

func (a account) environment() []string {
	return []string{"HOME=" + a.home + nul, "USER=" + a.name + nul}
}
