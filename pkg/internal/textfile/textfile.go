// Package textfile reads text in the encodings that editors and shells save it in.
package textfile

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// BOM is the byte order mark in UTF-8.
const BOM = "\xef\xbb\xbf"

// NewReader returns the text as UTF-8 without a byte order mark. It knows UTF-16, with or without a mark, and
// UTF-32. Reading fails once more than limit bytes have come.
func NewReader(r io.Reader, limit int64) io.Reader {
	buffered := bufio.NewReader(&limitedReader{r: r, limit: limit})
	start, _ := buffered.Peek(4) // a short or failed read shows up again on Read
	if wide := sniff(start); wide != nil {
		return wide.NewDecoder().Reader(buffered)
	}
	if bytes.HasPrefix(start, []byte(BOM)) {
		_, _ = buffered.Discard(len(BOM))
	}
	return buffered
}

func sniff(start []byte) encoding.Encoding {
	switch text := string(start); {
	case len(start) < 2:
		return nil
	case text == "\xff\xfe\x00\x00", text == "\x00\x00\xfe\xff":
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case text[:2] == "\xff\xfe", start[0] != 0 && start[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case text[:2] == "\xfe\xff", start[0] == 0 && start[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}

// TooLarge is the error for input past a limit of whole MiB.
func TooLarge(limit int64) error {
	return fmt.Errorf("larger than the limit of %d MiB", limit>>20)
}

// limitedReader keeps its error, so that one met while peeking is not lost.
type limitedReader struct {
	r           io.Reader
	limit, read int64
	err         error
}

func (l *limitedReader) Read(p []byte) (n int, err error) {
	if l.err != nil {
		return 0, l.err
	}
	n, l.err = l.r.Read(p)
	if l.read += int64(n); l.read > l.limit {
		l.err = TooLarge(l.limit)
	}
	return n, l.err
}
