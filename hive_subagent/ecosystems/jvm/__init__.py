"""Java and the other JVM languages: Maven, Gradle, sbt, Leiningen, SDKMAN! and the Android SDK."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from hive_subagent.ecosystems.base import (
    CacheContext,
    CheckProposal,
    ConfigCopy,
    Ecosystem,
    OutputDirectory,
    PrefixLayout,
    ToolchainHome,
)
from hive_subagent.ecosystems.jvm import maven

_SDKMAN_ENTRIES = ("candidates", "bin", "src", "libexec", "contrib", "etc", "var")
# Java ignores HTTPS_PROXY, whose value in the sandbox is http://USER:PASSWORD@localhost:PORT.
_PROXY_SETUP = """\
hive_url=${HTTPS_PROXY#*://}; hive_login=${hive_url%@*}
export HIVE_PROXY_PORT=${hive_url##*:} HIVE_PROXY_USER=${hive_login%%:*}
export HIVE_PROXY_PASSWORD=${hive_login#*:}
for hive_key in -Dhttp.proxy -Dhttps.proxy; do
GRADLE_OPTS="$GRADLE_OPTS ${hive_key}Host=localhost ${hive_key}Port=$HIVE_PROXY_PORT"
GRADLE_OPTS="$GRADLE_OPTS ${hive_key}User=$HIVE_PROXY_USER ${hive_key}Password=$HIVE_PROXY_PASSWORD"
done
export GRADLE_OPTS="$GRADLE_OPTS -Djdk.http.auth.tunneling.disabledSchemes="
unset hive_url hive_login hive_key"""
_MAVEN_PROBE = "mvn -B org.apache.maven.plugins:maven-help-plugin:3.2.0:help"
_GRADLE_PROBE = (
    "echo 'repositories { mavenCentral() }; configurations { c }; dependencies"
    ' { c "junit:junit:4.13.2" }; configurations.c.resolve()\' > build.gradle && gradle help'
)
_GRADLE_SCRIPT_NAMES = (
    "build.gradle",
    "build.gradle.kts",
    "settings.gradle",
    "settings.gradle.kts",
)
_GRADLE_REPORT_TEST = "find . -path '*/test-results/*' -name 'TEST-*.xml' | grep -q ."


class Jvm(Ecosystem):
    toolchain_homes = (
        ToolchainHome("ANDROID_HOME", "Android/Sdk", (".",)),
        ToolchainHome("JAVA_HOME", ".jdks", (".",)),
        ToolchainHome("SDKMAN_DIR", ".sdkman", _SDKMAN_ENTRIES),
    )
    readable_home_paths = (".m2/wrapper", ".m2/repository", "Library/Java")
    prefix_layouts = (PrefixLayout("release", ("conf", "jmods", "jre", "release")),)
    shell_setup = f"{_PROXY_SETUP}\n{maven.SHELL_SETUP}"

    source_suffixes = (".java", ".kt", ".scala", ".groovy")
    test_run_patterns = (r"Tests run: [1-9]",)
    empty_test_run_patterns = (r"No tests to run|Tests are skipped",)

    dependency_manifest_patterns = (r"pom\.xml", r".+\.gradle(\.kts)?")
    generated_file_patterns = (r".+\.class",)
    generated_directory_patterns = (r"\.gradle",)
    output_directories = (
        OutputDirectory("target", ("pom.xml", "build.sbt", "project.clj")),
        OutputDirectory("build", ("build.gradle", "build.gradle.kts")),
    )

    def propose_checks(self, root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
        if "pom.xml" in tracked_paths:
            program = "./mvnw" if "mvnw" in tracked_paths and not shutil.which("mvn") else "mvn"
            yield CheckProposal(f"{program} -B -ntp test", registry_probe=_MAVEN_PROBE)
        if any(name in tracked_paths for name in _GRADLE_SCRIPT_NAMES):
            program = "./gradlew" if "gradlew" in tracked_paths else "gradle"
            verify = f"{program} --no-daemon test && {_GRADLE_REPORT_TEST}"  # it prints no count
            yield CheckProposal(verify, registry_probe=_GRADLE_PROBE, fails_without_tests=True)

    def list_config_copies(self, config_home: Path, env: Mapping[str, str]) -> Iterator[ConfigCopy]:
        yield maven.build_settings_copy()

    def build_cache_env(self, context: CacheContext) -> dict[str, str]:
        maven_options = (
            f"-Dmaven.repo.local={context.cache_directory}/maven",
            "-Daether.offline.protocols=file",  # `mvn -o` may use the user's downloads
            f"-Dmaven.user.home={Path.home()}/.m2",  # where the wrapper has installed Maven
        )
        return {
            # Java does not read TMPDIR.
            "JAVA_TOOL_OPTIONS": f'-Djava.io.tmpdir="{context.temporary_directory}"',
            "MAVEN_OPTS": " ".join(maven_options),
            "GRADLE_USER_HOME": str(context.cache_directory / "gradle"),
        }
