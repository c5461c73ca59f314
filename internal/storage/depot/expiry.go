package depot

// An Expiry is when the server ends a container, and how. The zero value is never.
type Expiry struct {
	// TimeMillis is Unix time.
	TimeMillis int64 `json:"time_ms"`
	// Action is "DESTROY", "PAUSE" or "STOP".
	Action string `json:"action"`
}
