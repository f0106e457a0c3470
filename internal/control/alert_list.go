package control

import (
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
)

// Alert is one that was raised.
type Alert struct {
	ID     string       `json:"id"`
	Time   time.Time    `json:"time"`
	Kind   alert.Kind   `json:"kind"`
	Action alert.Action `json:"action"`
	// Message has only Caisson's words. Subject may have a guest's.
	Message   string `json:"message"`
	Subject   string `json:"subject,omitempty"`
	Sandbox   string `json:"sandbox,omitempty"`
	Principal string `json:"principal"`
	Profile   string `json:"profile"`
	// Repeats is how many of its kind were only counted in the window before it.
	Repeats int `json:"repeats,omitempty"`
}
