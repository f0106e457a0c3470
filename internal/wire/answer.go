package wire

import "encoding/json"

// Answer is a guest's side of one call: it reads the request, and ends the stream with the outcome.
func (s *Stream) Answer(dispatch func(*Stream, Request) (any, error), refusal func(error) *Error) {
	defer s.Close()
	message, err := s.Receive()
	if err != nil {
		return
	}
	var request Request
	var reply any
	if err = json.Unmarshal(message.Payload, &request); err == nil {
		reply, err = dispatch(s, request)
	}
	// If these fail the host has stopped listening, and there is none to tell.
	if err != nil {
		_ = s.Finish(KindError, refusal(err))
	} else {
		_ = s.Finish(KindReply, reply)
	}
}
