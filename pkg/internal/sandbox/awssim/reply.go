package awssim

import (
	"bytes"
	"encoding/json"
	"net/http"
)

type reply struct {
	status int
	header map[string]string
	body   []byte
	hang   bool
}

func encodeResult(req request, requestID string, result any) reply {
	shape, isXML := result.(xmlResult)
	if !isXML {
		return jsonReply(http.StatusOK, result)
	}
	w := &xmlWriter{}
	w.push(req.action + "Response")
	if req.service == "ec2" {
		w.text("requestId", requestID)
		shape.SerializeMembers(w)
	} else {
		w.push(req.action + "Result")
		shape.SerializeMembers(w)
		w.pop()
	}
	w.pop()
	return xmlReply(http.StatusOK, w)
}

func encodeError(req request, requestID string, err *apiError) reply {
	if req.form == nil {
		rep := jsonReply(err.status, map[string]string{"__type": err.code, "message": err.message})
		rep.header["X-Amzn-Errortype"] = err.code
		if err.code == "QueueDoesNotExist" {
			rep.header["X-Amzn-Query-Error"] = "AWS.SimpleQueueService.NonExistentQueue;Sender"
		}
		return rep
	}
	w := &xmlWriter{}
	if req.service == "ec2" {
		w.push("Response")
		w.text("RequestID", requestID)
		w.push("Errors")
	} else {
		w.push("ErrorResponse")
		w.text("RequestId", requestID)
	}
	w.push("Error")
	w.text("Code", err.code)
	w.text("Message", err.message)
	for len(w.open) > 0 {
		w.pop()
	}
	return xmlReply(err.status, w)
}

func xmlReply(status int, w *xmlWriter) reply {
	return reply{status: status, header: map[string]string{"Content-Type": "text/xml;charset=UTF-8"}, body: w.Bytes()}
}

func jsonReply(status int, value any) reply {
	return reply{status: status, header: map[string]string{"Content-Type": "application/json"}, body: toJSON(value)}
}

// toJSON is for the Sim's own maps and structs, which always encode.
func toJSON(value any) []byte {
	var b bytes.Buffer
	if err := json.NewEncoder(&b).Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSpace(b.Bytes())
}
