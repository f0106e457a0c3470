package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

const (
	scope = "caisson"
	// flushPatience is how long a server that is stopping waits for the collector.
	flushPatience = 3 * time.Second
)

// StartTraces returns the tracer that the OTEL_ variables ask for, or nil. Call stop in any case.
func StartTraces(version string, log *slog.Logger) (_ trace.Tracer, stop func(), _ error) {
	named, nothing := os.Getenv("OTEL_TRACES_EXPORTER"), func() {}
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || named == "none" || named == "" && otlpSetting("ENDPOINT") == "" {
		return nil, nothing, nil
	}
	collector, err := newExporter(cmp.Or(named, "otlp"))
	if err != nil {
		return nil, nothing, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("tracing has a problem", "error", err) }))
	host, _ := os.Hostname() // it can be left out
	about, err := resource.New(context.Background(), resource.WithAttributes(
		attribute.String("service.name", scope), attribute.String("service.version", version), attribute.String("host.name", host),
	), resource.WithFromEnv())
	if err != nil {
		return nil, nothing, err
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(collector), sdk.WithResource(about))
	return provider.Tracer(scope), func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushPatience)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn("the last spans were not sent", "error", err)
		}
	}, nil
}

// Step starts a span within a request's, if that is being traced. Attributes are names and values in turn.
// An error only marks the span, since its text may be a guest's.
func Step(ctx context.Context, name string, attributes ...string) (end func(error)) {
	parent := trace.SpanFromContext(ctx)
	if !parent.IsRecording() {
		return func(error) {}
	}
	_, span := parent.TracerProvider().Tracer(scope).Start(ctx, name)
	for i := 1; i < len(attributes); i += 2 {
		span.SetAttributes(attribute.String("caisson."+attributes[i-1], attributes[i]))
	}
	return func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, "")
		}
		span.End()
	}
}
