// Command reference writes the manual's pages on fields and on commands, from the CRDs and from berth's own help.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const notice = "<!-- Written by `make generate`. Do not edit. -->\n\n"

func main() {
	berth := flag.String("berth", "bin/berth", "the built program")
	out := flag.String("out", "docs/reference", "the folder to write to")
	flag.Parse()
	commands, err := commandsPage(*berth)
	if err != nil {
		log.Fatal(err)
	}
	if err := os.MkdirAll(*out, 0o755); err != nil {
		log.Fatal(err)
	}
	for name, page := range map[string]string{"commands.md": commands, "fields.md": fieldsPage()} {
		if err := os.WriteFile(filepath.Join(*out, name), []byte(notice+page), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

var listedCommand = regexp.MustCompile(`(?m)^  ([a-z-]+) `)

func commandsPage(berth string) (string, error) {
	overview, err := exec.Command(berth, "--help").Output()
	if err != nil {
		return "", fmt.Errorf("running %s: %w", berth, err)
	}
	_, list, _ := strings.Cut(string(overview), "Available Commands:")
	list, _, _ = strings.Cut(list, "\n\n")
	var page strings.Builder
	fmt.Fprintf(&page, "# Commands and flags\n\n```text%s\n```\n", list)
	for _, match := range listedCommand.FindAllStringSubmatch(list, -1) {
		if match[1] == "help" {
			continue
		}
		help, err := exec.Command(berth, match[1], "--help").Output()
		if err != nil {
			return "", fmt.Errorf("running %s %s: %w", berth, match[1], err)
		}
		fmt.Fprintf(&page, "\n## berth %s\n\n```text\n%s```\n", match[1], help)
	}
	return page.String(), nil
}
