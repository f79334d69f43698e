package files

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// ReadText is [Read] followed by [Text].
func ReadText(path string) ([]byte, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	if data, err = Text(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Text turns what editors save into plain UTF-8 with LF line ends. It drops a
// byte-order mark and decodes UTF-16 that starts with one.
func Text(data []byte) ([]byte, error) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	}
	if order != nil {
		if len(data)%2 != 0 {
			return nil, errors.New("is UTF-16 but ends in half a character; save it again as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	if order == nil && startsAsUTF16(data) {
		return nil, errors.New("looks like UTF-16 without a byte-order mark; save it as UTF-8")
	}
	data = bytes.TrimLeft(data, "\ufeff")
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))

	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8 text; save it as UTF-8", number)
		}
	}
	return data, nil
}

// startsAsUTF16 looks for two ASCII characters, each with a zero byte on the same side.
func startsAsUTF16(data []byte) bool {
	if len(data) < 4 {
		return false
	}
	evenZero, oddZero := data[0]|data[2] == 0, data[1]|data[3] == 0
	return evenZero != oddZero
}

// ReadSecret returns the one line of a token or password file. Errors never
// quote it.
func ReadSecret(path string) (string, error) {
	data, err := ReadText(path)
	if err != nil {
		return "", err
	}
	data = bytes.TrimSpace(data)
	if len(data) == 0 || bytes.ContainsRune(data, '\n') {
		return "", fmt.Errorf("%s: must hold exactly one line, with the secret and nothing else", path)
	}
	return string(data), nil
}
