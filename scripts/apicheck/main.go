// Command apicheck fails if the module in the working directory has broken the
// Go API or the protocol of a release that is recorded in api/.
//
//	apicheck               compare with every record
//	apicheck NAME SOURCE   record the checkout at SOURCE as api/NAME
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

const recordsDir = "api"

func main() {
	log.SetFlags(0)
	var err error
	switch args := os.Args[1:]; len(args) {
	case 0:
		err = check(recordsDir, ".")
	case 2:
		err = record(filepath.Join(recordsDir, args[0]), args[1])
	default:
		err = errors.New("usage: apicheck [NAME SOURCE]")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// record writes what the module at source promises into the new directory dir.
func record(dir, source string) error {
	api, err := loadAPI(source)
	if err != nil {
		return err
	}
	protocol, err := loadProtocol(source)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return errors.Join(writeAPI(dir, api), writeProtocol(dir, protocol))
}

// check returns an error with a line for each promise in the records that the
// module at source breaks.
func check(records, source string) error {
	releases, err := os.ReadDir(records)
	if err != nil {
		return err
	}
	if len(releases) == 0 {
		return fmt.Errorf("%s has no record of a release", records)
	}
	api, err := loadAPI(source)
	if err != nil {
		return err
	}
	protocol, err := loadProtocol(source)
	if err != nil {
		return err
	}
	var broken []error
	for _, release := range releases {
		dir := filepath.Join(records, release.Name())
		oldAPI, err := readAPI(dir, api.Path)
		if err != nil {
			return err
		}
		oldProtocol, err := readProtocol(dir)
		if err != nil {
			return err
		}
		for _, change := range append(apiBreaks(oldAPI, api), protocolBreaks(oldProtocol, protocol)...) {
			broken = append(broken, fmt.Errorf("incompatible with %s: %s", release.Name(), change))
		}
	}
	return errors.Join(broken...)
}
