package link

import (
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// A worker's calls about volumes.
const (
	ShareVolumes Call[None, Sharing]        = "share-volumes"
	Volume       Call[Named, store.Volume]  = "volume"
	VolumeByID   Call[string, store.Volume] = "volume-by-id"
)

// A front's calls about volumes' files. A string is a volume's ID.
const (
	MakeVolume    Call[store.Volume, None]   = "make-volume"
	MeasureVolume Call[string, policy.Quota] = "measure-volume"
	LimitVolume   Call[string, None]         = "limit-volume"
	DestroyVolume Call[string, None]         = "destroy-volume"
	// MarkVolume says that it has become private.
	MarkVolume Call[store.Volume, None] = "mark-volume"
)

// Sharing is what a worker must find in its folder of volumes.
type Sharing struct {
	// Workers has the name of each that shares it, by its run.
	Workers map[string]string `json:"workers"`
	// Volumes are the IDs of a few.
	Volumes []string `json:"volumes"`
}
