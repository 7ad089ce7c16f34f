"""`facil-lt table`: what is averaged, ranked, paired, borrowed and refused."""

import random
import statistics

import pytest
from report_support import boards, csv_rows, invented, plug_in, save, table, texts, with_settings

import facil_lt
from facil_lt.core.errors import FacilError
from facil_lt.report.formats import to_latex, to_markdown
from facil_lt.report.metrics import score


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


def test_methods_down_and_settings_across_with_the_best_two_marked(cli, results):
    for lt, tasks, more in (("shuffled", 10, 0), ("shuffled", 5, 1), ("ordered", 5, 2)):
        save(results, invented(40 + more, lt=lt, tasks=tasks), plug_in(50 + more, lt=lt, tasks=tasks))
    save(results, invented(45, approach="podnet"))
    shown = cli("table", "--columns", "lt,tasks", "--methods", "mine=Ours,podnet,LUCIR", "--format", "latex").stdout
    assert r" & \multicolumn{1}{c}{Ordered} & \multicolumn{2}{c}{Shuffled} \\" in shown
    assert r"Method & 5 steps & 5 steps & 10 steps \\" in shown
    assert shown.split("\\midrule\n")[1].splitlines()[:3] == [
        r"Ours & \textbf{52.00} & \textbf{51.00} & \textbf{50.00} \\",
        r"PODNet & not run & \underline{45.00} & not run \\",
        r"LUCIR & \underline{42.00} & 41.00 & \underline{40.00} \\",
    ]


def test_mean_and_deviation_are_over_what_is_named(results):
    values = {(0, 1): 40, (1, 1): 42, (0, 2): 47, (1, 2): 51}
    save(results, *(invented(value, seed=seed, order_seed=order) for (seed, order), value in values.items()))
    assert texts(table(results, over=("seed", "order_seed"))) == [["LUCIR", "45.00 ± 4.97"]]
    assert texts(table(results, columns=("order-seed",), decimals=1)) == [["LUCIR", "41.0 ± 1.4", "49.0 ± 2.8"]]
    assert texts(table(results, columns=("seed",), only=("order_seed=2",))) == [["LUCIR", "47.00", "51.00"]]
    with pytest.raises(FacilError, match=r"differ in order_seed \(1, 2\)"):
        table(results)


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (lambda: plug_in(seed=1, lr=0.01), r"lr \(0.01, 0.1\)"),
        (lambda: plug_in(seed=1, epochs=20), r"epochs \(160, 20\)"),
        (lambda: plug_in(seed=1, mine_weight=3), r"mine_weight \(2, 3\)"),
        (lambda: plug_in(seed=1, source="web"), r"source_setting \(None, web\)"),
        (lambda: plug_in(seed=1, approach_source="bbbb"), "code was changed"),
        (lambda: plug_in(seed=1) | {"data_digest": "other"}, "other images"),
        (lambda: plug_in(seed=1) | {"class_names": [f"other{n}" for n in range(100)]}, "other images or classes"),
        (lambda: invented(tasks=10), r"side by side differ in tasks \(10, 5\)"),
    ],
)
def test_runs_that_differ_in_anything_else_are_refused_by_name(results, other, named):
    save(results, plug_in(), other())
    with pytest.raises(FacilError, match=named):
        table(results)


def test_a_filter_on_one_method_or_its_own_setting_keeps_the_baselines(results):
    tried = ((50, 2, 0.1), (51, 3, 0.1), (52, 3, 0.05))
    save(results, invented(40), *(plug_in(value, mine_weight=weight, lr=lr) for value, weight, lr in tried))
    chosen = table(results, only=("mine_weight=3.0", "mine:lr=5e-2"))
    assert texts(chosen) == [["LUCIR", "40.00"], ["Mine", "52.00"]]
    assert "Settings of Mine: --lr 0.05 --mine-weight 3." in chosen.notes


def test_tuning_runs_never_meet_test_runs(results):
    tuned = (with_settings(plug_in(60 + w, mine_weight=w), score_on="tuning") for w in (1, 2))
    save(results, *tuned)
    with pytest.raises(FacilError, match="give --only score_on=tuning"):
        table(results)
    with pytest.warns(UserWarning, match="score_on='tuning'"):
        assert facil_lt.load_results(results).empty
    save(results, plug_in(50))
    assert texts(table(results)) == [["Mine", "50.00"]]
    tuning = table(results, rows=("mine_weight",), only=("score_on=tuning",))
    assert [row[1] for row in texts(tuning)] == ["61.00", "62.00"] and "scored on tuning images" in to_markdown(tuning)
    with pytest.raises(FacilError, match="never share"):
        table(results, columns=("score_on",), only=("score_on=test,tuning",))
    assert facil_lt.load_results(results)["avg_inc_acc"].tolist() == [50]
    assert sorted(facil_lt.load_results(results, score_on="tuning")["avg_inc_acc"]) == [61, 62]


def test_several_metrics_share_a_cell_and_less_forgetting_is_better(results):
    save(results, invented([80, 60, 40], tasks=2), invented([50, 50, 50], tasks=2, approach="podnet"))
    shown = to_markdown(table(results, columns=("tasks",), metric=("avg_inc_acc", "last_accuracy", "forgetting")))
    assert "**60.00** / <ins>40.00</ins> / <ins>30.00</ins>" in shown
    assert "<ins>50.00</ins> / **50.00** / **0.00**" in shown


def test_methods_are_ranked_within_a_protocol_wherever_they_stand(results):
    for lt, lucir, podnet in (("ordered", 50, 45), ("shuffled", 30, 35)):
        save(results, invented(lucir, lt=lt), invented(podnet, lt=lt, approach="podnet"))
    for selection in ({"rows": ("lt", "method")}, {"rows": ("lt",), "columns": ("method",)}):
        spans = [span for row in table(results, **selection).rows for cell in row for span in cell]
        assert [span.text for span in spans if span.style == "best"] == ["50.00", "35.00"]


@pytest.mark.parametrize("trial", range(3))
def test_paired_differences_use_the_seeds_in_common(results, trial):
    draw = random.Random(trial)
    theirs, ours = ({seed: draw.randint(0, 100) for seed in draw.sample(range(5), 4)} for _ in range(2))
    save(results, *(invented(v, seed=s) for s, v in theirs.items()), *(plug_in(v, seed=s) for s, v in ours.items()))
    _, row = table(results, against="lucir").data
    differences = [ours[seed] - theirs[seed] for seed in ours.keys() & theirs.keys()]
    assert (row["against"], row["pairs"]) == ("LUCIR", len(differences))
    assert row["paired_difference"] == pytest.approx(statistics.mean(differences))
    assert row["paired_difference_std"] == pytest.approx(statistics.stdev(differences))


def test_reference_rows_are_marked_and_only_those_of_the_users_protocols_at_their_usual_settings(results):
    save(results, plug_in(50, lt="ordered"), invented(44, lt="ordered", seed=1))
    shown = table(results, columns=("lt", "tasks"), reference=True, methods=("lucir", "tailor", "mine"))
    assert texts(shown) == [["LUCIR†", "47.45"], ["LUCIR", "44.00"], ["Tailor+LDA†", "60.65 ± 0.32"], ["Mine", "50.00"]]
    assert "† marks reference runs" in to_markdown(shown) and "Not all rows were trained on the same" in to_latex(shown)
    unpaired = table(results, reference=True, against="lucir+lws")
    assert csv_rows(unpaired, method="Mine")[0]["pairs"] == "0"


def test_published_rows_are_marked_and_the_first_paper_counts(results):
    save(results, plug_in(50))
    shown = table(results, published=("liu2022", "kalla2024", "gpa2025"), methods=("podnet", "lucir+gvalign", "gpa"))
    with_ours = table(results, published=("liu2022", "kalla2024", "gpa2025"), methods=("podnet", "gpa", "mine"))
    assert texts(with_ours) == [["PODNet‡", "34.64"], ["GPA‡", "44.68"], ["Mine", "50.00"]]
    assert texts(shown) == [["PODNet‡", "34.64"], ["LUCIR+GVAlign‡", "42.80"], ["GPA‡", "44.68"]]
    assert "kalla2024 repeats liu2022" in to_markdown(shown) and "‡ marks published numbers" in to_markdown(shown)


@pytest.mark.parametrize(
    "text",
    [
        "method,lt,avg_inc_acc,source\nFoo,ordered,41.5,Foo 2026\nFoo,shuffled,30,Foo 2026\n",
        "\ufeffFrom the paper\r\n\r\nSource; Method ;LT;Avg Inc Acc;\r\nFoo 2026;Foo;Ordered;41,5 %;\r\n;;;;\r\n",
    ],
)
def test_a_users_published_numbers(results, tmp_path, text):
    save(results, plug_in(50, lt="ordered"))
    (path := tmp_path / "theirs.csv").write_bytes(text.encode())
    shown = table(results, columns=("lt",), published=(str(path),))
    assert texts(shown) == [["Foo‡", "41.50"], ["Mine", "50.00"]] and "not run here: Foo 2026." in to_markdown(shown)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,acc\nFoo,1\n", "needs a header"),
        ("method,steps,avg_inc_acc\nFoo,5,1\n", "line 2: the heading 'steps' is neither"),
        ("method,lt,avg_inc_acc\nFoo,shuffled,40 ± 1\n", "line 2: '40 ± 1' is not one number"),
        ("method,lt,avg_inc_acc\nFoo,shuffled,40,5\n", "a heading of its own"),
        ("method,avg_inc_acc\nFoo,40\n", "line 2 gives no lt"),
        ("method,lt,avg_inc_acc\nFoo,ordered,40\n", "shares a protocol"),
    ],
)
def test_an_unclear_csv_file_is_refused(cli, results, tmp_path, text, cause):
    save(results, plug_in())
    (tmp_path / "theirs.csv").write_text(text, "utf-8")
    result = cli("table", "--columns", "lt", "--published", "theirs.csv")
    assert result.exit_code == 1 and cause in result.stderr


def test_notes_tell_of_fewer_runs_other_code_copies_and_repeats(results):
    ours = [plug_in(50 + seed, seed=seed) | {"source_digest": str(seed), "copies_left_out": 7} for seed in (0, 2)]
    save(results, *ours, *(invented(40, seed=seed) for seed in range(3)))
    save(results, with_settings(invented(90), precision="bf16"), folder="runs/zz-from-the-laptop")
    shown = table(results)
    assert texts(shown) == [["LUCIR", "40.00 ± 0.00"], ["Mine§", "51.00 ± 1.41"]]
    notes = " ".join(shown.notes)
    for told in ("over seed 0, 1, 2", "Mine has 2", "§ averages runs", "7 images for Mine", "zz-from-the-laptop"):
        assert told in notes


def test_a_setting_that_an_older_record_lacks_counts_as_its_default(results):
    old = invented(40, stage2="lws", seed=1)
    del old["settings"]["warmup_epochs"], old["settings"]["lws_epochs"]
    save(results, old, invented(44, stage2="lws"))
    assert texts(table(results)) == [["LUCIR+LWS", "42.00 ± 2.83"]]


def test_metrics():
    record = invented([40, [40] * 50 + [100] * 10], stop_after_task=1) | {"parameters": [7, 9]}
    expected = {"avg_inc_acc": 45, "avg_inc_acc_task_mean": 55, "avg_balanced_accuracy": 45, "last_accuracy": 50}
    expected |= {"new_class_accuracy": 100, "parameters": 9, "hardware": None, "class_names": None, "absent": None}
    assert {name: score(record, name) for name in expected} == expected
    few = [count < 20 for count in invented()["images_per_class"]]
    record = invented([50] * 5 + [[10 if rare else 70 for rare in few]])
    record |= {"phases": [{"seconds": 30, "cpu_seconds": 15}] * 2, "seconds_unshared": 120}
    assert [score(record, name) for name in ("tail_accuracy", "cpu_minutes", "wall_minutes")] == [10, 1, 2]
    assert score(record | {"phases": [], "threads": 2}, "cpu_minutes") == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--columns", "taks"], "Did you mean 'tasks'?"),
        (["--metric", "avg_inc_ac"], "Try avg_inc_acc"),
        (["--only", "lt"], "write SETTING=VALUE"),
        (["--only", "lt=orderd"], "There are: shuffled"),
        (["--only", "variant=x"], "no run has variant=x"),
        (["--methods", "lucri"], "There are: lucir"),
        (["--against", "podnet"], "no selected run is of that method"),
        (["--rows", "lt", "--columns", "lt"], "named twice"),
        (["--over", "score_on"], "never"),
        (["--decimals", "99"], "--decimals"),
        (["--published", "nobody"], "no such file"),
        (["--output", "table.doc"], "end it in"),
        (["--save", "../up"], "give a name of letters"),
        (["--results", "nowhere"], "no finished run"),
    ],
)
def test_a_mistake_is_named(cli, results, arguments, cause):
    save(results, invented())
    result = cli("table", *arguments)
    assert result.exit_code == 1 and cause in result.stderr


def test_a_file_is_replaced_only_with_force(cli, results, tmp_path):
    save(results, invented(40))
    (path := tmp_path / "main.tex").write_text("mine")
    assert "--force" in cli("table", "-o", path).stderr and path.read_text() == "mine"
    assert cli("table", "-o", path, "--force").exit_code == 0 and r"LUCIR & 40.00 \\" in path.read_text()


def test_without_runs_published_rows_are_of_the_default_protocol_unless_another_is_named(results):
    assert ["PODNet‡", "34.64"] in texts(table(results, published=("liu2022",)))
    chosen = {"published": ("gpa2025",), "methods": ("GPA",)}
    assert texts(table(results, **chosen, columns=("lt", "tasks")))[0][3] == "44.68"
    assert len(texts(table(results, **chosen, rows=("method", "pretrained")))) == 2


def test_protocols_are_named_kept_apart_and_meet_their_published_numbers(results):
    save(results, invented(40), invented(30, protocol="equal-10"), invented(25, protocol="equal-20"))
    chosen = {"published": ("equal-tasks",), "methods": ("lucir", "dgr")}
    shown = table(results, columns=("protocol",), only=("protocol=half-5,equal-10,equal-20",), **chosen)
    assert shown.columns == [("5 steps",), ("10 equal tasks",), ("20 equal tasks",)]
    assert ["LUCIR", "40.00", "30.00", "25.00"] in texts(shown) and ["DGR‡", "not run", "35.66", "34.35"] in texts(
        shown
    )
    with pytest.raises(FacilError, match="has nothing that passes"):
        table(results, only=("tasks=5",), **chosen)
    [twenty] = [board for board in boards(results) if "20 equal tasks" in board.title]
    assert twenty.name.endswith("equal-20") and twenty.notes[-1].endswith(": DGR 34.35 average.")


def test_published_numbers_of_two_protocols_are_never_ranked_together(results):
    save(results, invented(40))
    with pytest.raises(FacilError, match="side by side differ in tasks"):
        table(results, published=("equal-tasks",), only=("protocol=half-5,equal-10",))
    assert len(table(results, published=("liu2022",), columns=("tasks",), only=("tasks=5,10",)).columns) == 2


def test_reference_rows_alone_are_from_scratch_unless_others_are_named(results):
    labels = [row[0] for row in texts(table(results, reference=True))]
    assert "LUCIR+LWS" in labels and "SimpleCIL" not in labels
    assert "SimpleCIL" in [row[0] for row in texts(table(results, reference=True, only=("pretrained=true",)))]


def test_methods_on_different_default_networks_say_so(results):
    save(results, invented(80, approach="simplecil"), invented(70, approach="tailor", pretrained=True))
    first, second = (row[0] for row in texts(boards(results)[0]))
    assert "vit_base" in first and "--raw-pixels" in first and "dinov2" in second
