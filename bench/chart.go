package main

import (
	"bytes"
	"fmt"
	"html"
	"strings"
)

// drawChart gives each comparison its own scale. It has a background, so that it reads on a dark page too.
func drawChart(comparisons []comparison) []byte {
	const width, left, longest, line = 760, 215, 460.0, 22
	var body bytes.Buffer
	y := 0
	for _, r := range comparisons {
		y += line + 10
		fmt.Fprintf(&body, "<text x=\"12\" y=\"%d\" font-weight=\"600\">%s</text>\n", y, html.EscapeString(r.name))
		most := 0.0
		for _, c := range r.contenders {
			if median, _ := summarise(c.times); !c.slow {
				most = max(most, median.Seconds())
			}
		}
		for _, c := range r.contenders {
			if c.slow {
				continue
			}
			median, _ := summarise(c.times)
			length, colour := longest*median.Seconds()/most, "#97a3b2"
			if strings.HasPrefix(c.name, "Millrace") {
				colour = "#0b6e8a"
			}
			y += line
			fmt.Fprintf(&body, "<text x=\"24\" y=\"%d\">%s</text><rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"14\" rx=\"3\" fill=\"%s\"/><text x=\"%.0f\" y=\"%[1]d\">%.2[8]f s</text>\n",
				y, html.EscapeString(c.name), left, y-12, length, colour, left+length+6, median.Seconds())
		}
	}
	return fmt.Appendf(nil, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#18222e\">\n"+
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n", width, y+line, &body)
}
