//go:build !guest

package integration_test

import (
	"archive/tar"
	"fmt"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warden/warden/integration/harness"
)

func TestImageOfTheMostLayersRuns(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	var layers []v1.Layer
	for i := range 255 {
		layers = append(layers, layerOfEntries(t, tar.Header{Name: fmt.Sprint("each/", i)}))
	}
	copyExpect(t, shellOnImage(t, h, imageOn(t, h, nil), "/each", layers...)("ls | wc -l"), "255\n")
}
