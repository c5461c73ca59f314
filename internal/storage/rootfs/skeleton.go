package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// programDirs hold the host's programs. Most hosts have one, /usr, and links to it.
var programDirs = []string{"usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"}

// carriedOver are the parts of the host's /etc that its programs need and that
// say nothing about its users or services. Settings that may hold a password,
// such as Maven's settings.xml, npmrc and pip.conf, do not belong here.
var carriedOver = []string{
	// Programs and libraries.
	"etc/alternatives", "etc/ld.so.cache", "etc/ld.so.conf", "etc/ld.so.conf.d",
	// Trusted certificates.
	"etc/ssl/certs", "etc/ssl/cert.pem", "etc/ssl/openssl.cnf", "etc/ca-certificates/extracted",
	"etc/pki/ca-trust/extracted", "etc/pki/tls/certs", "etc/pki/tls/cert.pem", "etc/pki/tls/openssl.cnf",
	"etc/pki/java", "etc/crypto-policies/back-ends",
	// The files of language runtimes that distributions move to /etc.
	"etc/java", "etc/java*-openjdk", "etc/maven/m2.conf", "etc/maven/logging", "etc/python3*",
	"etc/php/*/mods-available", "etc/php/*/cli/conf.d", "etc/R/Renviron", "etc/R/ldpaths", "etc/R/Makeconf",
	// Tables that libraries consult.
	"etc/os-release", "etc/debian_version", "etc/protocols", "etc/services", "etc/rpc", "etc/netconfig",
	"etc/mime.types", "etc/locale.alias", "etc/fonts", "etc/groff", "etc/inputrc", "etc/shells",
	"etc/ImageMagick-*",
}

// file is an entry of the skeleton. A link's content is its target.
type file struct {
	path    string
	mode    fs.FileMode
	content string
}

func generatedFiles() []file {
	const dir, shared = fs.ModeDir | 0o755, fs.ModeDir | fs.ModeSticky | 0o777
	return []file{
		{".", dir, ""}, {"dev", dir, ""}, {"proc", dir, ""}, {"sys", dir, ""}, {"etc", dir, ""},
		{"home", dir, ""}, {"mnt", dir, ""}, {"opt", dir, ""}, {"run", dir, ""}, {"srv", dir, ""},
		{"root", fs.ModeDir | 0o700, ""}, {"tmp", shared, ""}, {"run/lock", shared, ""},
		{"var/cache", dir, ""}, {"var/lib", dir, ""}, {"var/log", dir, ""}, {"var/tmp", shared, ""},
		{"var/run", fs.ModeSymlink, "../run"},
		{"var/lock", fs.ModeSymlink, "../run/lock"},
		{"etc/mtab", fs.ModeSymlink, "../proc/self/mounts"},
		{"etc/localtime", fs.ModeSymlink, "/usr/share/zoneinfo/Etc/UTC"},
		{"etc/nsswitch.conf", 0o644, "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n"},
		{"etc/passwd", 0o644, "root:*:0:0:root:/root:/bin/bash\nnobody:*:65534:65534:nobody:/nonexistent:/bin/false\n"},
		{"etc/group", 0o644, "root:*:0:\ntty:*:5:\nnogroup:*:65534:\n"},
	}
}

// planSkeleton lists the skeleton for the host whose root is given, and the
// host's directories that are to be mounted on it.
func planSkeleton(host string) (files []file, programs []string, err error) {
	files = generatedFiles()
	for _, name := range programDirs {
		path := filepath.Join(host, name)
		if target, err := os.Readlink(path); err == nil {
			files = append(files, file{name, fs.ModeSymlink, target})
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			files = append(files, file{name, fs.ModeDir | 0o755, ""})
			programs = append(programs, path)
		}
	}
	for _, pattern := range carriedOver {
		matches, err := fs.Glob(os.DirFS(host), pattern)
		if err != nil {
			return nil, nil, err
		}
		for _, name := range matches {
			if files, err = appendPublic(files, host, name); err != nil {
				return nil, nil, err
			}
		}
	}
	return files, programs, nil
}

// appendPublic appends what any user of the host can read at and beneath name.
func appendPublic(files []file, host, name string) ([]file, error) {
	err := filepath.WalkDir(filepath.Join(host, name), func(path string, entry fs.DirEntry, err error) error {
		var f file
		var public bool
		if err == nil {
			f, public, err = readPublic(path, entry)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist): // a package manager is at work
			return nil
		case err == nil && public:
			f.path = strings.TrimPrefix(path[len(host):], "/")
			files = append(files, f)
		case err == nil && entry.IsDir():
			return fs.SkipDir
		}
		return err
	})
	return files, err
}

// readPublic reads an entry of the host, and reports whether containers may have it.
func readPublic(path string, entry fs.DirEntry) (f file, public bool, err error) {
	// Most alternatives are manual pages, and Java keeps its JMX passwords among its settings.
	if extension := filepath.Ext(path); extension == ".gz" || extension == ".password" {
		return f, false, nil
	}
	info, err := entry.Info()
	if err != nil {
		return f, false, err
	}
	switch f.mode = info.Mode() & (fs.ModeType | 0o755); {
	case f.mode.IsDir():
		return f, f.mode&0o005 == 0o005, nil
	case f.mode.Type() == fs.ModeSymlink:
		f.content, err = os.Readlink(path)
		return f, true, err
	case f.mode.IsRegular() && f.mode&0o004 != 0:
		content, err := os.ReadFile(path)
		f.content = string(content)
		// Some servers keep their key in one file with their certificate.
		return f, !strings.Contains(f.content, "PRIVATE KEY-----"), err
	}
	return f, false, nil
}

func (f file) write(root string) error {
	path := filepath.Join(root, f.path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	switch f.mode.Type() {
	case fs.ModeSymlink:
		return os.Symlink(f.content, path)
	case fs.ModeDir:
		return errors.Join(os.MkdirAll(path, f.mode), os.Chmod(path, f.mode))
	default:
		return os.WriteFile(path, []byte(f.content), f.mode)
	}
}
