package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

// screen is standard error, with a block of live lines that stays below whatever else is printed.
type screen struct {
	mu    sync.Mutex
	out   io.Writer
	block []string
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := io.WriteString(s.out, s.erase()+string(p)+strings.Join(s.block, ""))
	return len(p), err
}

// show replaces the live lines. Each is cut to the terminal's width, since a wrapped line could not be erased.
func (s *screen) show(lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	width, _ := s.size()
	erase := s.erase()
	s.block = nil
	for _, line := range lines {
		runes := []rune(oneLine(line))
		s.block = append(s.block, string(runes[:min(len(runes), width-1)])+"\n")
	}
	fmt.Fprint(s.out, erase+strings.Join(s.block, ""))
}

func (s *screen) erase() string {
	if len(s.block) == 0 {
		return ""
	}
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", len(s.block))
}

func (s *screen) size() (width, height int) {
	if file, ok := s.out.(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 1 && height > 3 {
			return width, height
		}
	}
	return 80, 24
}
