"""The names that `sql: read_only` knows, from PostgreSQL, MySQL, SQLite, SQL Server and others."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


WRITING = _words("insert update delete merge into")
"""Refused anywhere, except as a column after a dot."""

EFFECTS = _words(
    "nextval pragma_optimize updlock xlock holdlock tablock tablockx serializable repeatableread"
)
"""These take a lock or change something with no brackets after them."""

STATEMENTS = _words(
    """alter backup begin checkpoint commit create dbcc deallocate declare deny disable
    drop enable exec execute goto grant kill raiserror readtext receive reconfigure restore
    revert revoke rollback save set setuser shutdown truncate updatetext use waitfor while writetext"""
)
"""SQL Server needs no semicolon before a statement, so an alias with such a name would be run."""

BEFORE_A_NAME = _words(
    ". , ( = < > + - / | select distinct as by from join where and or not on case when then else between"
)
"""No statement can end with one of these."""

ADMINISTRATION = re.compile(r"(pg|lo|dblink|brin|gin|txid)_|(dblink|ts_stat|setseed)$", re.IGNORECASE)
"""PostgreSQL also calls a function of one argument when it is written as a column: `(5).pg_sleep`."""

BEFORE_A_BRACKET = _words(
    """against all and any apply array as between by case cube distinct else except exists explain filter for
    from group having ilike in index intersect interval join lateral like limit match materialized not offset
    on or over partition pivot qualify rollup row select sets some then top union unpivot using values
    when where with zone
    bigint binary bit char character datetime2 decimal double float int integer nchar number numeric nvarchar
    timestamptz varbinary varchar varchar2 varying"""
)
"""Keywords and types."""

FUNCTIONS = _words(
    """any_value approx_count_distinct arg_max arg_min array_agg avg bit_and bit_or bit_xor bool_and bool_or
    corr count count_big count_if countif covar_pop covar_samp every group_concat grouping listagg max max_by
    median min min_by mode percentile_cont percentile_disc quantile_cont regr_intercept regr_r2 regr_slope
    std stddev stddev_pop stddev_samp stdev string_agg sum total var_pop var_samp variance

    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number

    cast coalesce convert decode greatest if iff ifnull iif isnull least nullif nvl nvl2 pg_typeof safe_cast
    try_cast try_convert typeof

    abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor ln log log10 log2 mod pi pow
    power radians rand random round safe_divide sign sin sqrt tan trunc truncate width_bucket

    ascii bit_length btrim char_length character_length charindex chr concat concat_ws contains datalength
    encode ends_with field find_in_set format glob hex initcap instr lcase left len length locate lower lpad
    ltrim md5 mid octet_length overlay patindex position printf quote quote_ident quote_literal regexp
    regexp_count regexp_contains regexp_extract regexp_instr regexp_like regexp_match regexp_matches
    regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr repeat replace reverse right
    rpad rtrim sha1 sha2 sha256 similarity soundex space split split_part starts_with string_split
    string_to_array strpos stuff substr substring substring_index translate trim ucase unhex unicode upper
    phraseto_tsquery plainto_tsquery to_tsquery to_tsvector ts_headline ts_rank websearch_to_tsquery

    add_months adddate age clock_timestamp convert_tz curdate current_date current_time current_timestamp
    curtime date date_add date_bin date_diff date_format date_part date_sub date_trunc dateadd datediff
    datefromparts datename datepart datetime datetrunc day dayname dayofmonth dayofweek dayofyear eomonth
    extract format_date from_unixtime getdate getutcdate hour julianday last_day make_date make_interval
    make_timestamp minute month monthname months_between now parse_date quarter second str_to_date strftime
    subdate sysdate sysdatetime time timediff timestamp timestamp_diff timestamp_trunc timestampadd
    timestampdiff timezone to_char to_date to_days to_number to_timestamp unix_timestamp unixepoch
    utc_timestamp week weekday weekofyear year yearweek

    array_append array_cat array_contains array_length array_position array_remove array_to_json
    array_to_string cardinality flatten generate_series unnest
    json json_agg json_array json_array_elements json_array_elements_text json_array_length json_arrayagg
    json_build_array json_build_object json_contains json_each json_each_text json_extract
    json_extract_path_text json_group_array json_group_object json_keys json_length json_object
    json_object_agg json_object_keys json_objectagg json_query json_tree json_type json_typeof json_unquote
    json_valid json_value jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length
    jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text jsonb_extract_path_text jsonb_object_agg
    jsonb_object_keys jsonb_path_exists jsonb_path_query jsonb_pretty jsonb_typeof
    row_to_json to_json to_jsonb

    current_database current_schema current_user database gen_random_uuid pg_database_size pg_relation_size
    pg_size_pretty pg_total_relation_size pragma_foreign_key_list pragma_index_list pragma_table_info
    sqlite_version uuid version"""
)
"""Built in, and they change nothing. Any other function may, whatever its name."""
