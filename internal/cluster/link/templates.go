package link

import (
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// The calls that a worker makes of a front about named templates and images. A string is a build's ID, or an image's reference.
const (
	Template      Call[Named, store.Template]     = "template"
	TaggedBuild   Call[Tagged, store.Build]       = "tagged-build"
	Build         Call[string, store.Build]       = "build"
	StartBuild    Call[string, None]              = "start-build"
	ReportBuild   Call[control.BuildReport, bool] = "report-build"
	FailBuild     Call[BuildEnd, None]            = "fail-build"
	FinishBuild   Call[BuildEnd, None]            = "finish-build"
	ImportedImage Call[string, []byte]            = "imported-image"
)

// ExpectUpload is a front's call, just before it passes that upload on.
const ExpectUpload Call[control.OfferedUpload, None] = "expect-upload"

// Tagged names a build.
type Tagged struct {
	Template string `json:"template"`
	Tag      string `json:"tag"`
}

// BuildEnd has a result, or a reason.
type BuildEnd struct {
	Build  string `json:"build"`
	Result string `json:"result,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Step   string `json:"step,omitempty"`
	Reason string `json:"reason,omitempty"`
}
