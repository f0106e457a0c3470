package admin

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/control"
)

// VolumeRequest asks for a volume. E2B's routes give its token, and delete it.
type VolumeRequest struct {
	Name string `json:"name"`
	control.VolumeSettings
}

func (d door) registerVolumes(mux *http.ServeMux) {
	mux.Handle("GET "+Prefix+"/volumes", d.Keyed(http.StatusOK, d.listVolumes))
	mux.Handle("POST "+Prefix+"/volumes", d.Keyed(http.StatusCreated, d.createVolume))
	mux.Handle("GET "+Prefix+"/volumes/{id}", d.Keyed(http.StatusOK, d.volume))
	mux.Handle("PATCH "+Prefix+"/volumes/{id}", d.Keyed(http.StatusOK, d.setVolume))
}

func (d door) listVolumes(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Volumes(r.Context(), by, true)
}

func (d door) createVolume(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var request VolumeRequest
	if err := readRequired(w, r, &request); err != nil {
		return nil, err
	}
	return d.Control.CreateVolume(r.Context(), by, request.Name, request.VolumeSettings)
}

func (d door) volume(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return d.Control.Volume(r.Context(), by, r.PathValue("id"), true)
}

func (d door) setVolume(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var settings control.VolumeSettings
	if err := readRequired(w, r, &settings); err != nil {
		return nil, err
	}
	return d.Control.SetVolume(r.Context(), by, r.PathValue("id"), settings)
}
