package e2b

import "net/http"

func (d door) registerObservations(*http.ServeMux) {}
