package admin

import (
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/bom"
	"github.com/caisson-sandbox/caisson/internal/control"
)

func (d door) bom(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	query := r.URL.Query()
	bill, err := d.Control.BOM(r.Context(), by, control.BOMRequest{Version: d.version, Parts: query["only"], Templates: query["template"]})
	if err != nil {
		return nil, err
	}
	encoded, err := bill.Encode()
	if err != nil {
		return nil, err
	}
	w.Header().Set("Content-Type", bom.MediaType)
	_, _ = w.Write(encoded) // the caller may have gone
	return http.NoBody, nil
}
