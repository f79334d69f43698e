package files

import (
	"bytes"
	"encoding/binary"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"", "a\r\nb\rc", "\ufeffé😀\n", "\xff\xfea\x00", "\xfe\xff\xd8\x00", "a\x00b\x00", "\xfc"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text := Text(data)
		if CheckUTF8(text) != nil {
			return
		}
		if !utf8.Valid(text) || bytes.ContainsAny(text, "\r\x00") {
			t.Fatalf("%q is not plain text", text)
		}
		windows := "\ufeff" + string(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
		var little, big []byte
		for _, unit := range utf16.Encode([]rune(windows)) {
			little, big = binary.LittleEndian.AppendUint16(little, unit), binary.BigEndian.AppendUint16(big, unit)
		}
		for _, saved := range [][]byte{text, []byte(windows), little, big} {
			if again := Text(saved); !bytes.Equal(again, text) {
				t.Fatalf("%q saved as %q reads as %q", text, saved, again)
			}
		}
	})
}
