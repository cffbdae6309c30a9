package registry

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// maxDepth bounds how deeply a record is nested.
	maxDepth = 500
	// maxDigits bounds a decimal, whose digits take quadratic time.
	maxDigits = 10_000
	// farthestSecond is about 285,000 years from 1970, near the end of a TIMESTAMP. Senders use larger numbers for "never".
	farthestSecond = 9e12
)

// unscaledDecimal is the type of a decimal whose scale is not in its schema.
var unscaledDecimal = triggers.Decimal(38, 18)

// writer makes the JSON of one record at a time.
type writer struct {
	text []byte
	// decimals are the places of those in the text.
	decimals []place
	// err says why the record cannot be decoded, and misfit why its JSON does not have its type.
	err    error
	misfit string
	depth  int
	// limit bounds the text, since a few bytes can stand for any number of empty things.
	limit int
}

// place is where a number starts and ends. outer also has any quotes and unit.
type place struct{ start, end, outerStart, outerEnd int }

func (w *writer) reset(body []byte) {
	*w = writer{text: w.text[:0], decimals: w.decimals[:0], limit: min(1<<20+256*len(body), 1<<30)}
}

func (w *writer) fail(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

func (w *writer) doesNotFit(format string, args ...any) {
	w.misfit = cmp.Or(w.misfit, fmt.Sprintf(format, args...))
}

// going reports whether more may be written.
func (w *writer) going() bool {
	if w.depth > maxDepth || len(w.text) > w.limit {
		w.fail("it is nested too deeply, or is too large as JSON")
	}
	return w.err == nil
}

func (w *writer) raw(text string) { w.text = append(w.text, text...) }

func (w *writer) open(bracket byte) {
	w.text = append(w.text, bracket)
	w.depth++
}

// close takes the place of the comma that follows the last member.
func (w *writer) close(bracket byte) {
	w.text = append(bytes.TrimSuffix(w.text, []byte{','}), bracket)
	w.depth--
}

func (w *writer) integer(n int64) { w.text = strconv.AppendInt(w.text, n, 10) }

// float writes as text what JSON has no number for. A large one has an exponent, so that it is not taken for a long integer.
func (w *writer) float(f float64, bits int) {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		w.raw(`"NaN"`)
	case math.IsInf(f, 1):
		w.raw(`"Infinity"`)
	case math.IsInf(f, -1):
		w.raw(`"-Infinity"`)
	case size != 0 && (size < 1e-6 || size >= 1e15):
		w.text = strconv.AppendFloat(w.text, f, 'e', -1, bits)
	default:
		w.text = strconv.AppendFloat(w.text, f, 'f', -1, bits)
	}
}

// string replaces what is not UTF-8, as Java's decoders do.
func (w *writer) string(s []byte) {
	if !utf8.Valid(s) {
		s = bytes.ToValidUTF8(s, []byte("\uFFFD"))
	}
	text, copied := append(w.text, '"'), 0 //nolint:gocritic // It is assigned back at the end.
	for i, c := range s {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		text, copied = append(text, s[copied:i]...), i+1
		if c < ' ' {
			const hex = "0123456789abcdef"
			text = append(text, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		} else {
			text = append(text, '\\', c)
		}
	}
	w.text = append(append(text, s[copied:]...), '"')
}

func quoted(s string) string {
	var w writer
	w.string([]byte(s))
	return string(w.text)
}

func (w *writer) blob(b []byte) {
	w.text = append(base64.StdEncoding.AppendEncode(append(w.text, '"'), b), '"')
}

// time writes RFC 3339, or the start of it that a shorter layout has.
func (w *writer) time(t time.Time, layout string) {
	switch seconds := t.Unix(); {
	case seconds > farthestSecond:
		w.raw(`"infinity"`)
	case seconds < -farthestSecond:
		w.raw(`"-infinity"`)
	default:
		w.text = append(t.UTC().AppendFormat(append(w.text, '"'), layout), '"')
	}
}

// decimal is given the number's digits as a big-endian two's complement.
func (w *writer) decimal(unscaled []byte, scale int, as *triggers.ValueType) {
	if len(unscaled) > maxDigits/2 || scale > maxDigits || scale < -maxDigits {
		w.fail("it has a decimal of over %d digits", maxDigits)
		return
	}
	var buffer [48]byte
	digits, negative := bytes.CutPrefix(appendSigned(buffer[:0], unscaled), []byte{'-'})
	start := len(w.text)
	if negative {
		w.raw("-")
	}
	whole := len(digits) - scale
	if string(digits) == "0" {
		whole = min(whole, 1)
	}
	w.text = append(w.text, digits[:min(max(whole, 0), len(digits))]...)
	for range whole - len(digits) {
		w.raw("0")
	}
	if whole <= 0 {
		w.raw("0")
	}
	if scale > 0 {
		w.raw(".")
		for range -whole {
			w.raw("0")
		}
		w.text = append(w.text, digits[max(whole, 0):]...)
	}
	significant := len(bytes.TrimRight(digits, "0"))
	if as.Name == triggers.DecimalType && significant > 0 && (whole > as.Precision-as.Scale || significant-whole > as.Scale) {
		w.doesNotFit("%.100s is no DECIMAL(%d,%d)", w.text[start:], as.Precision, as.Scale)
	}
	w.decimals = append(w.decimals, place{start, len(w.text), start, len(w.text)})
}

func appendSigned(text, twosComplement []byte) []byte {
	if len(twosComplement) == 0 {
		return append(text, '0')
	}
	if len(twosComplement) <= 8 {
		n := int64(int8(twosComplement[0]))
		for _, b := range twosComplement[1:] {
			n = n<<8 | int64(b)
		}
		return strconv.AppendInt(text, n, 10)
	}
	n := new(big.Int).SetBytes(twosComplement)
	if twosComplement[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(twosComplement))))
	}
	return append(text, n.String()...)
}

// appendValue adds the text with its decimals in quotes.
func (w *writer) appendValue(value []byte) []byte {
	copied := 0
	for _, p := range w.decimals {
		value = append(append(value, w.text[copied:p.outerStart]...), '"')
		value, copied = append(append(value, w.text[p.start:p.end]...), '"'), p.outerEnd
	}
	return append(value, w.text[copied:]...)
}
