-- macros
CREATE MACRO unlock_cents() AS 100;
CREATE MACRO fare_cents(minutes) AS unlock_cents() + 15 * greatest(minutes - 10, 0);
