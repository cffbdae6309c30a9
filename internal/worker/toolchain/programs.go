package toolchain

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/config/install"
)

const (
	uvVersion  = "0.13.15"
	bunVersion = "1.5.0"
)

// program is one that Millrace can install for itself.
type program struct {
	name, version, registry string
	// variable lets the user choose another copy.
	variable string
	// releases holds the pinned archive for each platform.
	releases map[string]release
	// fetchers gives the commands with which the machine's own package tools would save the archive in the working folder.
	fetchers func(context.Context, release) [][]string
}

// release is an archive that holds a program.
type release struct {
	// variant is the registry's name for the platform.
	variant string
	url     string
	// checksum is in the form that the registry publishes.
	checksum string
}

func (p program) release() (release, error) {
	pinned, known := p.releases[platform]
	if !known {
		return pinned, fmt.Errorf("%s is not on PATH, and Millrace has no copy for %s; install it, or name it in %s", p.name, platform, p.variable)
	}
	return pinned, nil
}

var uv = program{
	name: "uv", version: uvVersion, registry: "PyPI", variable: "MILLRACE_UV", fetchers: pipFetchers,
	releases: map[string]release{
		"linux-amd64": uvWheel("manylinux2014_x86_64", ".manylinux_2_17_x86_64",
			"3c/02/3b4eb5ec9e7fa1dc7d195a09e46dbc828ba671f728d7fe257ae6ec77c7b5", "58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28"),
		"linux-arm64": uvWheel("manylinux2014_aarch64", ".manylinux_2_17_aarch64.musllinux_1_1_aarch64",
			"eb/ef/2ebbe782b2304724c8b3db79e7913fec08700491b8b5367c8eb36055b763", "90cdd39dec3db716a6cfcc3b90747c380c47ec5b5996f3c68df472f58ec34e77"),
		"darwin-amd64": uvWheel("macosx_10_12_x86_64", "",
			"56/40/51cc69e0b10352e7904b3fa2e578449d829326d49e7ad29a1d5e0c49673e", "c3ca48aa0e7c8a9af3af6317f4e9c7be139df337a0bb3c6259512cc650f18680"),
		"darwin-arm64": uvWheel("macosx_11_0_arm64", "",
			"11/e6/4aa347863e6dfd61e834e529ea8b0d16e357cc798ced8af406cc13cb1f35", "ad07db18d9b73584fdd080232756121175c8444f09a1c2198c5652f5ff28a796"),
	},
}

func uvWheel(tag, otherTags, folder, sha256 string) release {
	return release{
		variant: tag, checksum: "sha256:" + sha256,
		url: "https://files.pythonhosted.org/packages/" + folder + "/uv-" + uvVersion + "-py3-none-" + tag + otherTags + ".whl",
	}
}

func pipFetchers(ctx context.Context, r release) [][]string {
	return install.PipCommands(ctx, "download", "--quiet", "--no-deps", "--only-binary", ":all:", "--platform", r.variant, "--dest", ".", "uv=="+uvVersion)
}

var bun = program{
	name: "bun", version: bunVersion, registry: "npm", variable: "MILLRACE_BUN", fetchers: npmFetchers,
	releases: map[string]release{
		"linux-amd64":  bunPackage("linux-x64", "D42dKQKqEJGGJ7ECSHkF8BV2M/nTP6ZJPr1p1ph3LHo79R4WPicLRDewd9O7yLRnExExNmr033YebWE8INHAPg=="),
		"linux-arm64":  bunPackage("linux-aarch64", "2wuCl4uzDRyEcce91YcO/znzgCJPHNQ4tWp8tA24hreFW0jVlOwochNZ4ikPQ7rLFuh13ZpnWj766m3JcrVYhQ=="),
		"darwin-amd64": bunPackage("darwin-x64", "89GflEv5byPV6J6z+Zxu0l6HOxoNp69bY1gDezNp9Cxjb1Oy+ZHf8+9XrOfEdPxgAItKGsQBzaJTGtHdFYEJRg=="),
		"darwin-arm64": bunPackage("darwin-aarch64", "4TxAYZCfVYcbjWLSCJQHnSHy6MO+XcVeyntguKYiUZfuYsQAVb3M0urLb4e6GkUosL6r3hfbZUwvjKTiG3uNNQ=="),
	},
}

func bunPackage(variant, sha512 string) release {
	return release{
		variant: variant, checksum: "sha512-" + sha512,
		url: fmt.Sprintf("https://registry.npmjs.org/@oven/bun-%s/-/bun-%[1]s-%s.tgz", variant, bunVersion),
	}
}

func npmFetchers(_ context.Context, r release) [][]string {
	if !install.OnPath("npm") {
		return nil
	}
	return [][]string{{"npm", "pack", "--loglevel=error", "@oven/bun-" + r.variant + "@" + bunVersion}}
}
