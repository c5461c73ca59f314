// Package envd holds the messages of the two Connect services that E2B's SDKs
// call in a sandbox, where E2B runs a daemon of this name. The SDKs fix the names
// and numbers of the fields.
package envd

//go:generate go run ../../../scripts/protogen *.proto internal/gateway/envd
